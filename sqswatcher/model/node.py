"""A node as the ledger remembers it, and the transitions that it may make."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from schedulers.model import DetachUndo
from sqswatcher.model.drain import DRAIN_POLICIES, DrainCause, DrainRequest
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity


class NodeState(StrEnum):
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
_ENDS = {NodeState.REAPING, NodeState.GONE}
TRANSITIONS: dict[NodeState, set[NodeState]] = {
    NodeState.BOOTING: {NodeState.ACTIVE, NodeState.DRAINING, *_ENDS},
    NodeState.ACTIVE: {NodeState.DRAINING, *_ENDS},
    NodeState.DRAINING: {
        NodeState.ACTIVE,
        NodeState.BOOTING,
        NodeState.DRAINED,
        NodeState.TERMINATING,
        *_ENDS,
    },
    NodeState.DRAINED: {NodeState.ACTIVE, NodeState.BOOTING, NodeState.DRAINING, *_ENDS},
    NodeState.TERMINATING: {NodeState.ACTIVE, NodeState.BOOTING, NodeState.DRAINING, *_ENDS},
    NodeState.REAPING: {NodeState.GONE},
    NodeState.GONE: set(),
    NodeState.UNMANAGED: {NodeState.SUSPECT},
    NodeState.SUSPECT: {NodeState.UNMANAGED, NodeState.REAPING},
}
LIVE_STATES = frozenset(
    {
        NodeState.BOOTING,
        NodeState.ACTIVE,
        NodeState.DRAINING,
        NodeState.DRAINED,
        NodeState.TERMINATING,
    }
)
UNMANAGED_STATES = frozenset({NodeState.UNMANAGED, NodeState.SUSPECT})


class Action(StrEnum):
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
    RUN_REMOTE_TASK = "visit"
    """Connect to it by SSH, or fetch its console output."""
    TERMINATE = auto()
    COMPLETE_HOOK = "release"
    """Complete the lifecycle hook that holds it."""


class UsageCategory(StrEnum):
    """What an instance's paid time went on."""

    BOOTING = auto()
    BUSY = auto()
    IDLE = auto()
    DRAINING = auto()
    HELD = auto()
    UNOBSERVED = auto()


class DeathEvidence(StrEnum):
    """The evidence on which a node was found dead."""

    TERMINATED = auto()
    STOPPED = auto()
    REPLACED = auto()
    """It was started again, or another instance has its address."""
    PRESUMED = auto()
    """EC2 does not know it. Unlike the others, this is withdrawn if the host answers."""


@dataclass(frozen=True)
class Unreachable:
    """The scheduler cannot reach a host whose instance runs."""

    since: float
    mass_failure: bool = False
    """So many are silent that the fault is more likely the network's, or the head's."""
    mass_failure_since: float | None = None
    alert: Reason | None = None
    """Why it is kept though dead_after has passed. That stands while the checks are repeated."""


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
class ActionFailure:
    """A step that failed, and when to try it again."""

    action: Action
    cause: str
    failures: int
    retry_at: float

    @property
    def reason(self) -> Reason:
        return Reason(
            ReasonCode(f"{self.action}_failed"),
            f"cannot {self.action} it: {self.cause}",
            Severity.ALERT,
        )


@dataclass(frozen=True)
class TerminateCall:
    """A terminate call that may have reached AWS. It is recorded before it is sent."""

    asked_at: float
    decrement: bool
    accepted: bool = False


@dataclass(frozen=True)
class Node:
    """One life of one instance, or a host that belongs to none."""

    id: int
    state: NodeState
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
    missing_since: float | None = None
    """Set only while AWS does not list it as a member."""
    fence: tuple[str, ...] = ()
    """The gates that we closed, or are about to."""
    fenced_at: float | None = None
    admin_fence: tuple[str, ...] = ()
    detach_undo: DetachUndo | None = None
    """How to undo a detach that has begun."""
    detached: bool = False
    drain_request: DrainRequest | None = None
    """An operator's or our own. AWS's is kept apart, so that either can be withdrawn alone."""
    interruption: DrainRequest | None = None
    overridden_notices: tuple[DrainCause, ...] = ()
    """The kinds of notice that an operator has overruled."""
    hooked_at: float | None = None
    unreachable: Unreachable | None = None
    boot_id: str | None = None
    reboot: Reboot | None = None
    """Set until the jobs of the earlier boot have been cleared."""
    hold: Hold | None = None
    action_failure: ActionFailure | None = None
    terminate_refusal: ActionFailure | None = None
    """AWS's last refusal to terminate it. Unlike `trouble`, this outlasts a change of state."""
    terminate_call: TerminateCall | None = None
    death_evidence: DeathEvidence | None = None
    boot_counted: bool = False
    """Its boot has been counted for or against its pool."""
    activity: UsageCategory | None = None
    """None unless it is live."""
    kept_for_job: bool = False
    """It is idle, and a waiting job needed it when the waiting jobs were last read."""
    join_failure: Reason | None = None
    """How `join_command` last failed."""

    @property
    def label(self) -> str:
        return self.host or self.instance_id or f"node {self.id}"

    @property
    def earliest_drain(self) -> DrainRequest | None:
        """Of its drain request and AWS's notice, the one that evicts first."""
        requests = filter(None, [self.drain_request, self.interruption])
        return min(requests, key=lambda each: (each.deadline, each.precedence), default=None)

    @property
    def eviction_cause(self) -> str:
        """Stored with each evicted job. `report` groups by it, so it must not be reworded."""
        request = self.earliest_drain
        if self.death_evidence is DeathEvidence.PRESUMED:
            return "its host was presumed dead"
        if self.death_evidence:
            if self.terminate_call and request and request.cause is DrainCause.UNREACHABLE:
                return "its host was unreachable, and we terminated it"
            return f"its instance was {self.death_evidence}"
        if self.reboot and not (request and request.evict_at):
            return "its host rebooted"
        return DRAIN_POLICIES[request.cause if request else DrainCause.OPERATOR].eviction_cause

    def transition(self, state: NodeState, reason: Reason, now: float) -> "Node":
        """The only way to change state. The ledger turns each change into an event."""
        if state is self.state:
            return replace(self, reason=reason)
        if state not in TRANSITIONS[self.state]:
            raise ValueError(f"{self.label} cannot go from {self.state} to {state}")
        moved = replace(
            self,
            state=state,
            since=now,
            reason=reason,
            action_failure=None,
            idle_since=None,
            kept_for_job=False,
            join_failure=None,
        )
        return moved if state in LIVE_STATES else replace(moved, activity=None)

    def without_deadline(self) -> "Node":
        """A forced drain applies once. A job that someone lets onto the node later may finish."""
        if (
            self.drain_request is None
            or self.drain_request.terminate
            or self.drain_request.evict_at is None
        ):
            return self
        return replace(self, drain_request=replace(self.drain_request, evict_at=None))

    def back_in_service(self, reason: Reason, now: float) -> "Node":
        """The rules then undo whatever fence or detach is on record."""
        state = NodeState.ACTIVE if self.joined else NodeState.BOOTING
        return replace(
            self.transition(state, reason, now),
            drain_request=None,
            terminate_call=None,
            fenced_at=None,
        )

    def mark_dead(self, ending: DeathEvidence, reason: Reason, now: float) -> "Node":
        node = self.transition(NodeState.REAPING, reason, now)
        return replace(node, death_evidence=ending, hold=None, detach_undo=None)
