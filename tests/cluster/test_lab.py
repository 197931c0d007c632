"""The lab itself leaves nothing behind."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.lab.waiting import until

OWNER = """
import sys
from tests.lab.cluster import Lab
with Lab() as lab:
    lab.running_nodes(1)
    print("up", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_mount_outlives_the_labs_owner(needs_lab, how):
    mounts = Path("/proc/self/mounts").read_text()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    root = Path(__file__).parents[2]

    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background shell job ignores it

    command = [sys.executable, "-c", OWNER]
    with subprocess.Popen(command, cwd=root, preexec_fn=default_interrupt, **pipes) as owner:
        assert owner.stdout.readline() == b"up\n"
        processes = psutil.Process(owner.pid).children(recursive=True)
        assert {"sge_qmaster", "sge_execd"} <= {process.name() for process in processes}
        owner.send_signal(how)

    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(ended, processes)), "every process to end")
    assert Path("/proc/self/mounts").read_text() == mounts
