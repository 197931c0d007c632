"""Keeps a requeued job from starting while its old run may live.

`qmod -rj` makes a job eligible at once, but its execd is told to kill it only in reply to a later
load report: over a minute later at the stock settings, and for a parallel job often never.
"""

from collections.abc import Collection

from schedulers.runner import CommandResult, CommandRunner
from schedulers.sge.snapshot import read_listing

# A system hold, which the job's owner cannot lift.
_OPTION = ["-h", "s"]
RELEASE_COMMAND = "qrls -h s"


def hold(commands: CommandRunner, jobs: Collection[str]) -> list[CommandResult]:
    return commands.run_batched("qhold", _OPTION, jobs)


def release(commands: CommandRunner, jobs: Collection[str]) -> set[str]:
    """Returns those of the jobs that still have a system hold."""
    commands.run_batched("qrls", _OPTION, sorted(jobs))
    return read_held(commands) & set(jobs)


def read_held(commands: CommandRunner) -> set[str]:
    """The jobs and tasks that have a system hold, whether they run or wait."""
    listing = read_listing(commands, "-g", "d", states="hs")
    waiting = {f"{job.number}.{job.tasks}" if job.tasks else job.number for job in listing.waiting}
    return waiting | listing.held_runs()
