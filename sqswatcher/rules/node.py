"""A node as the ledger remembers it, and the transitions that it may make."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from schedulers.values import Placement


class State(StrEnum):
    BOOTING = auto()
    ACTIVE = auto()
    DRAINING = auto()
    DRAINED = auto()
    TERMINATING = auto()
    REAPING = auto()
    GONE = auto()
    # Hosts in the scheduler that are no instance of ours:
    UNMANAGED = auto()
    SUSPECT = auto()


# Any live node may die (REAPING), or stop being ours (GONE).
_ENDS = {State.REAPING, State.GONE}
TRANSITIONS: dict[State, set[State]] = {
    State.BOOTING: {State.ACTIVE, State.DRAINING, *_ENDS},
    State.ACTIVE: {State.DRAINING, *_ENDS},
    State.DRAINING: {State.ACTIVE, State.BOOTING, State.DRAINED, State.TERMINATING, *_ENDS},
    State.DRAINED: {State.ACTIVE, State.BOOTING, State.DRAINING, *_ENDS},
    State.TERMINATING: {State.ACTIVE, State.BOOTING, State.DRAINING, *_ENDS},
    State.REAPING: {State.GONE},
    State.GONE: set(),
    State.UNMANAGED: {State.SUSPECT},
    State.SUSPECT: {State.UNMANAGED, State.REAPING},
}
LIVE = frozenset({State.BOOTING, State.ACTIVE, State.DRAINING, State.DRAINED, State.TERMINATING})
STRANGERS = frozenset({State.UNMANAGED, State.SUSPECT})


class Step(StrEnum):
    """An effect on the world, most urgent first."""

    PROBE = auto()
    FENCE = auto()
    EVICT = auto()
    RESTORE = auto()
    UNFENCE = auto()
    ADD = auto()
    DETACH = auto()
    PURGE = auto()
    PROTECT = auto()
    TERMINATE = auto()


class Tone(StrEnum):
    ROUTINE = auto()
    """Shown by `status`, but changes too often to keep."""
    NOTABLE = auto()
    ALERT = auto()
    """Needs a person."""


@dataclass(frozen=True)
class Reason:
    code: str
    text: str
    tone: Tone = Tone.NOTABLE

    def __post_init__(self) -> None:
        # It may quote a scheduler, whose bytes need not be UTF-8 and could then not be stored.
        if not self.text.isascii():
            object.__setattr__(self, "text", self.text.encode(errors="replace").decode())


class Cause(StrEnum):
    """Why a node is leaving service."""

    IDLE = auto()
    BOOT_TIMEOUT = auto()
    OPERATOR = auto()
    AWS = auto()


class Ending(StrEnum):
    """The evidence on which a node was found dead."""

    TERMINATED = auto()
    STOPPED = auto()
    REPLACED = auto()
    """It was started again, or another instance has its address."""
    PRESUMED = auto()
    """EC2 does not know it. Unlike the others, this is withdrawn if the host answers."""


@dataclass(frozen=True)
class Order:
    cause: Cause
    terminate: bool
    evict_at: float | None = None


@dataclass(frozen=True)
class Hold:
    reason: str
    until: float | None = None


@dataclass(frozen=True)
class Trouble:
    """A step that failed, and when to try it again."""

    step: Step
    cause: str
    failures: int
    retry_at: float

    @property
    def reason(self) -> Reason:
        return Reason(f"{self.step}_failed", f"cannot {self.step} it: {self.cause}", Tone.ALERT)


@dataclass(frozen=True)
class Termination:
    """A terminate call that may have reached AWS. It is recorded before it is sent."""

    asked_at: float
    decrement: bool
    accepted: bool = False


@dataclass(frozen=True)
class Node:
    """One life of one instance, or a host that belongs to none."""

    id: int
    state: State
    since: float
    reason: Reason
    instance_id: str | None = None
    pool: str | None = None
    # Stored at first sight: a terminated instance loses both, and they get reused.
    host: str | None = None
    address: str | None = None
    launched_at: float | None = None
    """Epoch seconds by AWS's clock."""
    joined: bool = False
    """The host is set up for this instance, by us or before we came."""
    idle_since: float | None = None
    last_seen: float | None = None
    """Set only while AWS does not list it as a member."""
    fence: tuple[str, ...] = ()
    """The gates that we closed, or are about to."""
    fenced_at: float | None = None
    admin_fence: tuple[str, ...] = ()
    placement: Placement | None = None
    """How to undo a detach that has begun."""
    detached: bool = False
    order: Order | None = None
    hold: Hold | None = None
    trouble: Trouble | None = None
    refusal: Trouble | None = None
    """AWS's last refusal to terminate it. Unlike `trouble`, this outlasts a change of state."""
    termination: Termination | None = None
    ending: Ending | None = None

    @property
    def label(self) -> str:
        return self.host or self.instance_id or f"node {self.id}"

    @property
    def eviction_cause(self) -> str:
        match self.ending:
            case None:
                return "an operator forced its node to drain"
            case Ending.PRESUMED:
                return "its host was presumed dead"
        return f"its instance was {self.ending}"

    def moved(self, state: State, reason: Reason, now: float) -> "Node":
        """The only way to change state. The ledger turns each change into an event."""
        if state is self.state:
            return replace(self, reason=reason)
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"{self.label} cannot go from {self.state} to {state}")
        return replace(self, state=state, since=now, reason=reason, trouble=None, idle_since=None)

    def back_in_service(self, reason: Reason, now: float) -> "Node":
        """The rules then undo whatever fence or detach is on record."""
        state = State.ACTIVE if self.joined else State.BOOTING
        return replace(self.moved(state, reason, now), order=None, termination=None, fenced_at=None)

    def found_dead(self, ending: Ending, reason: Reason, now: float) -> "Node":
        node = self.moved(State.REAPING, reason, now)
        return replace(node, ending=ending, hold=None, placement=None)
