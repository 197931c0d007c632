"""Runs `start_command` whenever the scheduler's daemon is not running.

Once is not enough: an sge_execd that starts before the head has added its host exits 0, silently.
"""

import fcntl
import logging
import os
import subprocess
import tempfile

from nodecore.backoff import backoff_seconds
from nodecore.text import printable, printable_lines
from nodewatcher import systemd_unit

log = logging.getLogger(__name__)

# Quick tries at first, since the head adds a host within moments of hearing from it.
QUICK_TRIES = 3
LONGEST_WAIT_SECONDS = 30
# A daemon that has lasted this long was started well, and the back-off begins afresh.
STABLE_SECONDS = 60
KEPT_BYTES = 1000


class DaemonStarter:
    def __init__(self, command: str, daemon: str) -> None:
        self._command = command
        self._daemon = daemon
        self._child: subprocess.Popen[bytes] | None = None
        self._tries = 0
        self._started_at = 0.0
        # A file, not a pipe: the daemon inherits it, and must not die of it when we stop.
        self._spool = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._spool, fcntl.F_SETFL, os.O_APPEND)
        self._unit = (
            systemd_unit.OwnUnit(command, self._spool) if systemd_unit.is_needed(command) else None
        )
        self._output = b""
        self.problem = ""
        """Why the daemon is not running, as far as the command's last run shows."""

    @property
    def starting(self) -> bool:
        """The command is still setting up, or runs the daemon in the foreground."""
        return self._child is not None and self._child.poll() is None

    def ensure_running(self, *, running: bool, now: float) -> None:
        starting = self.starting
        self._relay_output()
        if running:
            self.problem = ""
        if starting:
            return
        if self._child is not None:
            if status := self._child.returncode:
                log.warning("start_command exited %d", status)
            if not running:
                said = printable(self._output.decode(errors="replace")) or "it printed nothing"
                self.problem = f"start_command exited {status}, and left no {self._daemon}: {said}"
            self._child, self._output = None, b""
        if running:
            if now - self._started_at > STABLE_SECONDS:
                self._tries = 0
        elif self._command and now >= self._started_at + self._wait_seconds():
            self._tries += 1
            self._started_at = now
            log.info("%s is not running; running start_command (try %d)", self._daemon, self._tries)
            # The administrator's own command line. A new session lets the daemon outlive us.
            self._child = subprocess.Popen(
                self._unit.arguments if self._unit else ["/bin/sh", "-c", self._command],
                stdin=subprocess.DEVNULL,
                stdout=self._spool,
                stderr=self._spool,
                start_new_session=True,
            )

    def _relay_output(self) -> None:
        self._spool.seek(0)
        if printed := self._spool.read():
            self._spool.truncate(0)
            self._output = (self._output + printed)[-KEPT_BYTES:]
            for line in printable_lines(printed.decode(errors="replace")).splitlines():
                log.info("start_command: %s", line)

    def _wait_seconds(self) -> float:
        if self._tries <= QUICK_TRIES:
            return 0
        return backoff_seconds(2, self._tries - QUICK_TRIES, LONGEST_WAIT_SECONDS)
