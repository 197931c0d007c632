"""A node as the ledger remembers it, and the transitions that it may make."""

import math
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

    FENCE = auto()
    PROBE = auto()
    EVICT = auto()
    RESTORE = auto()
    UNFENCE = auto()
    ADD = auto()
    DETACH = auto()
    PURGE = auto()
    PROTECT = auto()
    VISIT = auto()
    """Connect to it by SSH, or fetch its console output."""
    TERMINATE = auto()
    RELEASE = auto()
    """Complete the lifecycle hook that holds it."""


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
    UNREACHABLE = auto()
    AWS = auto()
    """It is ending the instance now. Those below are its notices that it will."""
    SPOT = auto()
    HOOK = auto()
    MAINTENANCE = auto()
    REBALANCE = auto()


# The notices that leave us a choice: the instance may outlive them.
ADVISORY = frozenset({Cause.MAINTENANCE, Cause.REBALANCE})
NOTICE_TEXTS = {
    Cause.SPOT: "AWS is reclaiming the Spot instance",
    Cause.HOOK: "Auto Scaling is removing the instance",
    Cause.MAINTENANCE: "AWS has scheduled maintenance of the instance",
    Cause.REBALANCE: "AWS recommends leaving the Spot instance",
}


class Activity(StrEnum):
    """What an instance's paid time went on."""

    BOOTING = auto()
    BUSY = auto()
    IDLE = auto()
    DRAINING = auto()
    HELD = auto()
    UNOBSERVED = auto()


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
    doubt: str | None = None
    """Why a notice is not believed far enough to do more than fence."""
    listed: bool = False
    """It rests on EC2's own list of scheduled events."""

    @property
    def destructive(self) -> bool:
        return self.terminate or self.evict_at is not None


@dataclass(frozen=True)
class Silence:
    """The scheduler cannot reach a host whose instance runs."""

    since: float
    widespread: bool = False
    """So many are silent that the fault is more likely the network's, or the head's."""
    widespread_since: float | None = None


@dataclass(frozen=True)
class Reboot:
    booted_at: float
    """Epoch seconds."""
    settled_at: float
    """Since when no job has been seen on its way to the node."""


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
    """An operator's or our own. AWS's is kept apart, so that either can be withdrawn alone."""
    notice: Order | None = None
    dismissed: tuple[Cause, ...] = ()
    """The kinds of notice that an operator has overruled."""
    hooked_at: float | None = None
    silence: Silence | None = None
    boot_id: str | None = None
    reboot: Reboot | None = None
    """Set until the jobs of the earlier boot have been cleared."""
    hold: Hold | None = None
    trouble: Trouble | None = None
    refusal: Trouble | None = None
    """AWS's last refusal to terminate it. Unlike `trouble`, this outlasts a change of state."""
    termination: Termination | None = None
    ending: Ending | None = None
    tallied: bool = False
    """Its boot has been counted for or against its pool."""
    activity: Activity | None = None
    """None unless it is live."""

    @property
    def label(self) -> str:
        return self.host or self.instance_id or f"node {self.id}"

    @property
    def pressing(self) -> Order | None:
        """Of its order and its notice, the one that evicts first; if neither does, the order."""
        orders = filter(None, [self.order, self.notice])
        return min(
            orders, key=lambda o: math.inf if o.evict_at is None else o.evict_at, default=None
        )

    @property
    def eviction_cause(self) -> str:
        order = self.pressing
        if self.ending is Ending.PRESUMED:
            return "its host was presumed dead"
        if self.ending and self.termination and order and order.cause is Cause.UNREACHABLE:
            return "its host was unreachable, and we terminated it"
        if self.ending:
            return f"its instance was {self.ending}"
        if self.reboot and not (order and order.evict_at):
            return "its host rebooted"
        return (order and NOTICE_TEXTS.get(order.cause)) or "an operator forced its node to drain"

    def moved(self, state: State, reason: Reason, now: float) -> "Node":
        """The only way to change state. The ledger turns each change into an event."""
        if state is self.state:
            return replace(self, reason=reason)
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"{self.label} cannot go from {self.state} to {state}")
        moved = replace(self, state=state, since=now, reason=reason, trouble=None, idle_since=None)
        return moved if state in LIVE else replace(moved, activity=None)

    def without_deadline(self) -> "Node":
        """A forced drain applies once. A job that someone lets onto the node later may finish."""
        if self.order is None or self.order.terminate or self.order.evict_at is None:
            return self
        return replace(self, order=replace(self.order, evict_at=None))

    def back_in_service(self, reason: Reason, now: float) -> "Node":
        """The rules then undo whatever fence or detach is on record."""
        state = State.ACTIVE if self.joined else State.BOOTING
        return replace(self.moved(state, reason, now), order=None, termination=None, fenced_at=None)

    def found_dead(self, ending: Ending, reason: Reason, now: float) -> "Node":
        node = self.moved(State.REAPING, reason, now)
        return replace(node, ending=ending, hold=None, placement=None)
