"""Starts the scheduler's daemon in its own systemd unit.

If the daemon were a child of nodewatcher, every job would inherit nodewatcher's sandbox, and
stopping nodewatcher would kill the daemon and its jobs.
"""

import os
import re
import shlex
import shutil
import tempfile
from typing import IO

_SYSTEMD_RUN = (
    *("systemd-run", "--quiet", "--collect", "--description=The scheduler's daemon"),
    # Whether or not the command forks, the unit stays active while any of its processes runs.
    *("--service-type=forking", "-pGuessMainPID=no", "-pTimeoutStartSec=infinity"),
    *("-pKillMode=process", "-pDelegate=yes", "-pTasksMax=infinity"),
    *("-pLimitMEMLOCK=infinity", "-pLimitNOFILE=131072"),
)
_WATCHER_ONLY_VARIABLES = re.compile(
    r"NOTIFY_SOCKET|WATCHDOG_.*|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_.*"
)


def is_needed(command: str) -> bool:
    """Whether nodewatcher runs as a system service, and `command` does not start a unit itself."""
    supervised = "INVOCATION_ID" in os.environ and os.geteuid() == 0 and shutil.which("systemd-run")
    return bool(supervised) and not re.search(r"\b(systemctl|systemd-run)\b", command)


class OwnUnit:
    def __init__(self, command: str, output: IO[bytes]) -> None:
        # Use a script, because systemd would expand $ and % in an argument, and would show the
        # environment variables to every user.
        self._script = tempfile.TemporaryFile("w+", errors="surrogateescape")  # noqa: SIM115
        print(f"exec >>{_proc_path(output.fileno())} 2>&1", file=self._script)
        for name, value in os.environ.items():
            if (
                name.isascii()
                and name.isidentifier()
                and not _WATCHER_ONLY_VARIABLES.fullmatch(name)
            ):
                print(f"export {name}={shlex.quote(value)}", file=self._script)
        print(command, file=self._script, flush=True)

    @property
    def arguments(self) -> list[str]:
        return [*_SYSTEMD_RUN, "/bin/sh", _proc_path(self._script.fileno())]


def _proc_path(descriptor: int) -> str:
    """Return a path at which a process outside nodewatcher's private /tmp can open this file."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"
