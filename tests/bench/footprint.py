"""What the programs cost in memory, CPU and start-up time."""

import json
import subprocess
import sys
import time

from tests.lab.aws import DUMMY_ENVIRONMENT
from tests.lab.cluster import PROGRAMS

WATCHED_SECONDS = 60


def head_megabytes():
    """sqswatcher's memory after each day of a simulated week."""
    variables = DUMMY_ENVIRONMENT | {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    return json.loads(
        subprocess.check_output([sys.executable, "-m", "tests.bench.week"], env=variables)
    )


def watcher(lab):
    """nodewatcher's megabytes and percent of a core, on a busy node at the default heartbeat."""
    lab.configure("node", heartbeat="")
    lab.start_daemon()
    node = lab.launch()
    lab.scheduler.wait_running(lab.scheduler.submit())
    process = lab.watchers[node.address].process
    before = sum(process.cpu_times()[:2])
    time.sleep(WATCHED_SECONDS)
    return process.memory_info().rss / 1e6, 100 * (
        sum(process.cpu_times()[:2]) - before
    ) / WATCHED_SECONDS


def help_seconds(runs):
    for run in range(1 + runs):
        began = time.monotonic()
        subprocess.run([PROGRAMS / "nodectl", "--help"], env={}, check=True, capture_output=True)
        if run:  # the first run may include compiling bytecode
            yield time.monotonic() - began
