"""What is going on here, from local files alone: the scheduler's master is never asked."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from nodecore.messages import MAX_JOB_NUMBERS
from schedulers.config import ProcessNames

# As in "sshd: alice@notty". Editors and file copies log in with no terminal, and so no utmp entry.
_SSH_SESSION = re.compile(rb"sshd(-session)?: \S+@")
# Session Manager starts one for each session, and writes no utmp entry. The kernel cuts the name.
_SSM_SESSION = "ssm-session-worker"[:15]


@dataclass(frozen=True)
class Sample:
    jobs: int
    logins: int
    hold: bool
    job_numbers: tuple[str, ...] | None = None
    """None if they are not all known."""

    @property
    def activity(self) -> tuple[bool, bool, bool]:
        return self.jobs > 0, self.logins > 0, self.hold


def processes_by_name() -> dict[str, list[str]]:
    """Live processes' ids. psutil would do, at five times the cost of this, every sample."""
    found = defaultdict(list)
    for pid in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        name, _, rest = _read(f"/proc/{pid}/stat").partition(b"(")[2].rpartition(b") ")
        if name and not rest.startswith(b"Z"):
            found[name.decode(errors="replace")].append(pid)
    return found


def take_sample(processes: dict[str, list[str]], names: ProcessNames, hold_file: Path) -> Sample:
    terminals = sum(1 for user in psutil.users() if not user.pid or psutil.pid_exists(user.pid))
    servers = processes.get("sshd", []) + processes.get("sshd-session", [])
    sessions = sum(1 for pid in servers if _SSH_SESSION.match(_read(f"/proc/{pid}/cmdline")))
    logins = max(terminals, sessions) + len(processes.get(_SSM_SESSION, []))
    titles = [_title(pid) for pid in processes.get(names.shepherd, [])]
    titles = [title for title in titles if names.not_a_job not in title.split()[1:]]
    numbers = {found[1] if (found := re.match(names.job_in_title, t)) else "" for t in titles}
    known = "" not in numbers and len(numbers) <= MAX_JOB_NUMBERS
    return Sample(len(titles), logins, _held(hold_file), tuple(sorted(numbers)) if known else None)


def _title(pid: str) -> str:
    return _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace")


def _held(hold_file: Path) -> bool:
    try:
        hold_file.lstat()
    except OSError as error:
        # A file that we are not allowed to look for may well be there.
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _read(path: str) -> bytes:
    """The start of a file in /proc, or nothing if its process has just ended."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 256)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
