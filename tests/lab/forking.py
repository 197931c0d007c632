"""Starts the product's programs from a fork server that has loaded them already.

Loading takes a second of CPU each time, which would be most of the test suite's.
"""

import multiprocessing
import subprocess
import threading

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.lab.preloaded", __name__, "pytest"])
_starting = threading.Lock()


class Fork:
    """As much of a Popen as the lab needs. Output goes to the files named."""

    def __init__(self, machine_pid, argv, env, stdout, stderr):
        self._argv = list(map(str, argv))
        arguments = (machine_pid, self._argv, env, str(stdout), str(stderr))
        self._process = _context.Process(target=_run, args=arguments, daemon=True)
        with _starting:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._argv, timeout)
        return self.poll()

    def kill(self):
        self._process.kill()


def _run(*arguments):
    from tests.lab.preloaded import run_on

    run_on(*arguments)
