"""The contents of the ledger, as the rules are given them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from schedulers.model import Job
from sqswatcher.model.heartbeat import Heartbeat
from sqswatcher.model.interruption import InterruptionNotice
from sqswatcher.model.node import Node
from sqswatcher.model.pool import PoolState, StalledJobs
from sqswatcher.model.remote_task import RemoteTask, TaskKind


@dataclass(frozen=True)
class HeldJob:
    """A job that we requeued with a hold, because its old run may have outlasted the requeue."""

    run: Job
    hosts: Mapping[str, str | None]
    """Where the old run may live, with the instance of each."""
    since: float


@dataclass(frozen=True)
class LedgerState:
    nodes: Mapping[int, Node]
    """All but those that were gone before this pass."""
    next_id: int
    created_at: float
    """Epoch seconds."""
    terminated: Mapping[str, str | None] = field(default_factory=dict)
    """Instances lately seen terminated, and their hosts. A stale read cannot bring one back."""
    unconfirmed_evictions: frozenset[int] = frozenset()
    """Nodes with evicted jobs whose fate the scheduler has yet to show."""
    heartbeats: Mapping[str, Heartbeat] = field(default_factory=dict)
    notices: Mapping[str, Sequence[InterruptionNotice]] = field(default_factory=dict)
    """By instance; those that came as AWS's events. A watcher's are in its report."""
    remote_tasks: Mapping[tuple[int, TaskKind], RemoteTask] = field(default_factory=dict)
    pools: Mapping[str, PoolState] = field(default_factory=dict)
    stalls: Mapping[str, StalledJobs] = field(default_factory=dict)
    held_jobs: Mapping[str, HeldJob] = field(default_factory=dict)
    timers: Mapping[str, float] = field(default_factory=dict)
    """Since when each condition has lasted that raises an alert if it lasts too long."""
    static_hosts: frozenset[str] = frozenset()
    """The short names of those that `nodectl add` added."""
    observed_at: float | None = None
    """When both the scheduler and AWS were last read."""
    unobserved_seconds: float = 0
    """For how long before that nobody had watched."""
    last_pass_at: float | None = None
    """When the daemon, as opposed to `nodectl`, last finished a pass."""
    intake_since: float | None = None
    intake_until: float | None = None
    """The span for which the queue is known to have been kept empty."""
    paused: str | None = None
    """By whom and why."""
    restored: bool = False
    """It is a backup, and no operator has resumed since it was put in place."""

    def with_nodes(self, changed: Iterable[Node]) -> "LedgerState":
        return replace(self, nodes={**self.nodes, **{node.id: node for node in changed}})
