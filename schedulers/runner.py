"""Runs a scheduler's programs: argument lists, a time limit, no shell."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from schedulers.model import SchedulerError, is_host_name

# Linux allows 128 KiB in one argument, and as little in all of them under a small stack limit.
BATCH_BYTES = 100_000
MAX_QUOTE = 300


@dataclass(frozen=True)
class CommandResult:
    program: str
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[str]:
        """Both streams, since the programs use either for errors."""
        return [line.strip() for line in f"{self.stderr}\n{self.stdout}".split("\n") if line]


class CommandRunner:
    def __init__(self, folder: Path, environment: Mapping[str, str], timeout_seconds: float):
        self._folder = folder
        self._environment = environment
        self._timeout_seconds = timeout_seconds

    def run(self, program: str, *arguments: str) -> CommandResult:
        """Run a program to its end, whatever its exit status."""
        try:
            process = subprocess.Popen(
                [self._folder / program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._environment,
                process_group=0,
            )
        except OSError as error:
            raise SchedulerError(f"cannot run {self._folder / program}: {error.strerror}") from None
        with process:
            try:
                streams = process.communicate(timeout=self._timeout_seconds)
            except subprocess.TimeoutExpired:
                limit = f"{self._timeout_seconds:g} s"
                raise SchedulerError(
                    f"{program} gave no answer in {limit}; is the master running?"
                ) from None
            finally:
                _kill(process)
        stdout, stderr = (stream.decode(errors="surrogateescape") for stream in streams)
        return CommandResult(program, process.returncode, stdout, stderr)

    def read(self, program: str, *arguments: str) -> str:
        """The output of a program that must succeed."""
        reply = self.run(program, *arguments)
        if reply.status:
            raise SchedulerError(f"{program} exited {reply.status}: {quote(reply.lines)}")
        return reply.stdout

    def run_batched(
        self, program: str, option: list[str], words: Iterable[str]
    ) -> list[CommandResult]:
        """Run a program on every word, in as few calls as the system allows."""
        return [self.run(program, *option, *batch) for batch in batches(words)]


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """The whole group: a wrapper's child must not act after we have given up."""
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def batches(words: Iterable[str], limit: int = BATCH_BYTES) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for word in words:
        if batch and size + len(word) + 1 > limit:
            yield batch
            batch, size = [], 0
        batch.append(word)
        size += len(word) + 1
    if batch:
        yield batch


def validated_hosts(hosts: Iterable[str]) -> list[str]:
    """The names, sorted, once they are known to be safe on a command line."""
    names = sorted(hosts)
    for name in names:
        if not is_host_name(name):
            raise SchedulerError(f"refusing to pass {name!r} to the scheduler as a host name")
    return names


def quote(lines: Iterable[str]) -> str:
    text = " ".join(lines)[:MAX_QUOTE].encode(errors="replace").decode()
    return text or "(no message)"


def error_for(replies: Iterable[CommandResult], subject: str) -> str:
    """What the programs said of one host or job, or failing that, what they said at all."""
    mention = re.compile(rf"(?<![\w.-]){re.escape(subject)}(?![\w-])")
    said = [(reply, line) for reply in replies for line in reply.lines]
    about = [(reply, line) for reply, line in said if mention.search(line)]
    failed = [(reply, line) for reply, line in said if reply.status]
    chosen = [pair for pair in about if pair[0].status] or about or failed or said
    return f"{chosen[-1][0].program}: {quote([chosen[-1][1]])}" if chosen else "no error was given"
