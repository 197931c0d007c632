"""What the ledger remembers about pools, and about jobs that wait for no reason that we can see."""

from dataclasses import dataclass

from sqswatcher.rules.node import Reason

LONGEST_WAIT_SECONDS = 6 * 3600


def back_off(first_seconds: float, strikes: int, most: float = LONGEST_WAIT_SECONDS) -> float:
    return min(first_seconds * (1 << min(strikes - 1, 16)), max(most, first_seconds))


@dataclass(frozen=True)
class Setback:
    """AWS did not launch what the group wanted."""

    cause: str
    strikes: int
    retry_at: float


@dataclass(frozen=True)
class Breaker:
    """Too many boots in a row have failed. From `trial_at`, one more may be tried."""

    trips: int
    trial_at: float


@dataclass(frozen=True)
class PoolRecord:
    reason: Reason | None = None
    """For the last thing that was done."""
    asked: int | None = None
    """The desired capacity that we have set, until the group has reached it."""
    asked_at: float | None = None
    short_since: float | None = None
    setback: Setback | None = None
    trouble: Setback | None = None
    """A call of ours to the group failed."""
    failures: int = 0
    last_failure: str = ""
    proven_before: int = 0
    """A node with a lower id was launched before the last good boot, so it proves nothing."""
    breaker: Breaker | None = None
    suspended: bool = False
    """We suspended the group's Launch process, and so may resume it."""
    group: str = ""


@dataclass(frozen=True)
class Bar:
    """For a while, these pools neither launch nor keep nodes for one kind of job."""

    pools: tuple[str, ...]
    reason: Reason
    strikes: int
    until: float
    waiting: int
    running: int
    running_there: int
    """How many jobs of the kind waited then; how many its owner ran, in all and in those pools."""
    beside: tuple[int, ...] = ()
    """The nodes that did not start it. The fault may be theirs, so a trial is made elsewhere."""


@dataclass(frozen=True)
class Stall:
    """About all the waiting jobs of one owner that need the same."""

    watched: str = ""
    """The idle node, or failing that the first job, that has seemed able to start since `since`."""
    since: float = 0
    passed_over: str | None = None
    """A first job that did not start in the room that busy hosts seemed to have for it."""
    gathering: str | None = None
    """A first job for which idle nodes have been kept since `gathering_since`."""
    gathering_since: float = 0
    bar: Bar | None = None
