"""Keeps a requeued job from starting while its old run may live.

`qmod -rj` makes a job eligible at once, but its execd is told to kill it only in reply to a later
load report: over a minute later at the stock settings, and for a parallel job often never.
"""

from collections.abc import Collection

from schedulers.commands import Commands, Reply
from schedulers.sge.reading import read_listing

# A system hold, which the job's owner cannot lift.
_OPTION = ["-h", "s"]
RELEASE_COMMAND = "qrls -h s"


def hold(commands: Commands, jobs: Collection[str]) -> list[Reply]:
    return commands.run_batched("qhold", _OPTION, jobs)


def release(commands: Commands, jobs: Collection[str]) -> set[str]:
    """Returns the jobs that still wait with a system hold."""
    commands.run_batched("qrls", _OPTION, sorted(jobs))
    waiting = read_listing(commands, "-g", "d", states="hs").waiting
    return {f"{job.number}.{job.tasks}" if job.tasks else job.number for job in waiting} & set(jobs)
