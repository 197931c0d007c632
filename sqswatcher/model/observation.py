"""What the rules are given: observations of the world, and the contents of the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from schedulers.model import Capabilities, Snapshot
from schedulers.pending import PendingJobs
from sqswatcher.model.cloud import CloudSnapshot, InstanceSpec, InstanceStatus, RemovedGroup


class ProbeResult(Enum):
    """The result of connecting to the scheduler's daemon on a host."""

    OPEN = auto()
    REFUSED = auto()
    """A machine is there, but the daemon is not."""
    NO_RESPONSE = auto()
    UNKNOWN = auto()

    @property
    def no_daemon(self) -> bool:
        return self in (ProbeResult.REFUSED, ProbeResult.NO_RESPONSE)


@dataclass(frozen=True)
class Observation:
    now: float
    scheduler: Snapshot
    capabilities: Capabilities
    cloud: CloudSnapshot
    cloud_read_at: float
    scheduler_read_at: float
    """When each read began. Whatever happened later may be missing from it."""
    head: frozenset[str] = frozenset()
    """The head node's own short name and addresses."""
    addresses: Mapping[str, str] = field(default_factory=dict)
    """Of hosts that are not yet matched to an instance."""
    unresolved: frozenset[str] = frozenset()
    """Those of them whose lookup failed, as opposed to finding no such name."""
    names: Mapping[str, str] = field(default_factory=dict)
    """For instances that have no host yet, a name that resolves."""
    probe_results: Mapping[str, ProbeResult] = field(default_factory=dict)
    """By host; only those that this pass has asked for."""
    instance_statuses: Mapping[str, InstanceStatus] | None = None
    """By instance; only those with something to tell. None if this pass has not read them."""
    pending_jobs: PendingJobs | None = None
    """None if it was not read."""
    specs: Mapping[str, InstanceSpec] = field(default_factory=dict)
    """By pool; only where jobs wait, and the pool may grow."""
    head_warning: str | None = None
    """Something about the head that may keep nodes from joining."""
    removed_groups: Mapping[str, RemovedGroup | None] = field(default_factory=dict)
    """By name; only those that this pass has read. None if it is gone, or no longer ours."""

    @property
    def unreadable(self) -> tuple[str, ...]:
        """A sentence for each of the scheduler's records that is skipped, and is no host's."""
        return (
            *self.scheduler.unreadable,
            *(self.pending_jobs.unreadable if self.pending_jobs else ()),
        )
