"""Samples this node's jobs, logins and hold file locally, without contacting the scheduler."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from nodecore.messages import MAX_JOB_NUMBERS
from schedulers.config import ProcessNames

# Matches a process title such as "sshd: alice@notty". Remote editors and file copies log in without
# a terminal, so they have no utmp entry.
_SSH_SESSION = re.compile(rb"sshd(-session)?: \S+@")
# SSM Session Manager starts one of these per session, and writes no utmp entry. The kernel
# truncates process names to 15 characters.
_SSM_SESSION = "ssm-session-worker"[:15]


@dataclass(frozen=True)
class Sample:
    jobs: int
    logins: int
    hold: bool
    job_numbers: tuple[str, ...] | None = None
    """None if the job numbers are not all known."""

    @property
    def activity(self) -> tuple[bool, bool, bool]:
        return self.jobs > 0, self.logins > 0, self.hold


def processes_by_name() -> dict[str, list[str]]:
    """Map process names to live pids. This runs for every sample; psutil costs five times more."""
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
    return Sample(
        len(titles), logins, _hold_file_exists(hold_file), tuple(sorted(numbers)) if known else None
    )


def _title(pid: str) -> str:
    return _read(f"/proc/{pid}/cmdline").replace(b"\0", b" ").decode(errors="replace")


def _hold_file_exists(hold_file: Path) -> bool:
    try:
        hold_file.lstat()
    except OSError as error:
        # After any other error, such as permission denied, the file may exist. Assume it does.
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _read(path: str) -> bytes:
    """Return the start of a file in /proc, or nothing if the process has just exited."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 256)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
