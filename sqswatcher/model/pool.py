"""What the ledger remembers about pools, and about jobs that wait for no reason that we can see."""

from dataclasses import dataclass

from sqswatcher.model.reasons import Reason

# The most that a boot breaker or stalled jobs can put off the next launch.
LONGEST_BLOCK_SECONDS = 6 * 3600


@dataclass(frozen=True)
class Backoff:
    """AWS did not launch what the group wanted."""

    cause: str
    failures: int
    retry_at: float


@dataclass(frozen=True)
class BootBreaker:
    """Too many boots in a row have failed. From `trial_at`, one more may be tried."""

    trips: int
    trial_at: float


@dataclass(frozen=True)
class PoolState:
    reason: Reason | None = None
    """For the last thing that was done."""
    requested_capacity: int | None = None
    """The desired capacity that we have set, until the group has reached it."""
    asked_at: float | None = None
    short_since: float | None = None
    launch_backoff: Backoff | None = None
    api_backoff: Backoff | None = None
    """A call of ours to the group failed."""
    failures: int = 0
    last_failure: str = ""
    proven_before: int = 0
    """A node with a lower id was launched before the last good boot, so it proves nothing."""
    breaker: BootBreaker | None = None
    suspended: bool = False
    """We suspended the group's Launch process, and so may resume it."""
    group: str = ""


@dataclass(frozen=True)
class LaunchBlock:
    """For a while, these pools neither launch nor keep nodes for one kind of job."""

    pools: tuple[str, ...]
    reason: Reason
    failures: int
    until: float
    waiting: int
    running: int
    running_there: int
    """How many jobs of the kind waited then; how many its owner ran, in all and in those pools."""
    beside: tuple[int, ...] = ()
    """The nodes that did not start it. The fault may be theirs, so a trial is made elsewhere."""


@dataclass(frozen=True)
class StalledJobs:
    """About all the waiting jobs of one owner that need the same."""

    watched: str = ""
    """The idle node, or failing that the first job, that has seemed able to start since `since`."""
    since: float = 0
    passed_over: str | None = None
    """A first job that did not start in the room that busy hosts seemed to have for it."""
    gathering: str | None = None
    """A first job for which idle nodes have been kept since `gathering_since`."""
    gathering_since: float = 0
    block: LaunchBlock | None = None
