"""Starts the scheduler's daemon in a systemd unit of its own.

As the watcher's child, it would pass the watcher's sandbox on to every job, and all would be killed
with the watcher.
"""

import os
import re
import shlex
import shutil
import tempfile
from typing import IO

_SYSTEMD_RUN = (
    *("systemd-run", "--quiet", "--collect", "--description=The scheduler's daemon"),
    # The command may fork or not. Either way, the unit lasts while any of its processes does.
    *("--service-type=forking", "-pGuessMainPID=no", "-pTimeoutStartSec=infinity"),
    *("-pKillMode=process", "-pDelegate=yes", "-pTasksMax=infinity"),
    *("-pLimitMEMLOCK=infinity", "-pLimitNOFILE=131072"),
)
_WATCHERS_OWN = re.compile(r"NOTIFY_SOCKET|WATCHDOG_.*|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_.*")


def is_needed(command: str) -> bool:
    """Whether the watcher is a system service, and the command does not start a unit itself."""
    supervised = "INVOCATION_ID" in os.environ and os.geteuid() == 0 and shutil.which("systemd-run")
    return bool(supervised) and not re.search(r"\b(systemctl|systemd-run)\b", command)


class OwnUnit:
    def __init__(self, command: str, output: IO[bytes]) -> None:
        # A script, since systemd would expand $ and % in an argument, and show variables to all.
        self._script = tempfile.TemporaryFile("w+", errors="surrogateescape")  # noqa: SIM115
        print(f"exec >>{_path(output.fileno())} 2>&1", file=self._script)
        for name, value in os.environ.items():
            if name.isascii() and name.isidentifier() and not _WATCHERS_OWN.fullmatch(name):
                print(f"export {name}={shlex.quote(value)}", file=self._script)
        print(command, file=self._script, flush=True)

    @property
    def arguments(self) -> list[str]:
        return [*_SYSTEMD_RUN, "/bin/sh", _path(self._script.fileno())]


def _path(descriptor: int) -> str:
    """By which a process outside the watcher's private /tmp can open one of its files."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"
