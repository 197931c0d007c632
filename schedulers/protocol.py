"""What every scheduler backend provides."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from schedulers.checks import DiscoveredConfig, Finding, Timers
from schedulers.model import (
    Capabilities,
    ChangeResult,
    DetachUndo,
    EvictionRecorder,
    EvictionRequest,
    JobEviction,
    NewHost,
    Snapshot,
)
from schedulers.pending import PendingJobs


class Scheduler(Protocol):
    """Every method takes any number of hosts at a fixed cost in commands, and is safe to repeat.

    A host that cannot be changed is named in the Outcome, and does not hold up the others.
    SchedulerError means that the result is unknown.
    """

    @property
    def capabilities(self) -> Capabilities: ...

    def discovered_config(self) -> DiscoveredConfig: ...

    def diagnose(self, timers: Timers) -> Sequence[Finding]:
        """What is amiss in the scheduler's configuration. It changes nothing."""

    def snapshot(self) -> Snapshot:
        """Every host, with its jobs. Whole, or an error."""

    def pending_jobs(self) -> PendingJobs:
        """The waiting jobs. One that cannot be understood says so, and hides no other."""

    def retry_jobs(self, jobs: Collection[str]) -> None:
        """Have the scheduler try again the jobs of `PendingJobs.needing_retry`."""

    def add(self, hosts: Sequence[NewHost]) -> ChangeResult:
        """Let the hosts take jobs once their daemons run."""

    def fence(self, queues: Mapping[str, Collection[str]]) -> ChangeResult:
        """Close these gates of each host. It fails for a host that still has one open."""

    def unfence(self, queues: Mapping[str, Collection[str]]) -> ChangeResult:
        """Open these gates of each host, and no others."""

    def evict(
        self, evictions: Sequence[EvictionRequest], record: EvictionRecorder, *, requeue: bool
    ) -> ChangeResult:
        """Requeue the jobs that allow it, if `requeue`, and end the rest.

        Only the very runs named are touched, and only while their host is fenced. A job cannot
        start again while its old run may live: either the scheduler sees to that, or the job is
        held, and its Departure has `live_hosts`.
        """

    def release(self, jobs: Collection[str]) -> Collection[str]:
        """Lift the holds that `evict` put on these jobs. Returns those that still have one."""

    def confirm_evictions(
        self, announced: Sequence[JobEviction], latest: Snapshot
    ) -> Sequence[JobEviction]:
        """Finish what `evict` began. Returns the departures that are over, with their true fates.

        Offer each again until it is returned, even after a restart.
        """

    def read_detach_undo(self, hosts: Collection[str]) -> Mapping[str, DetachUndo]:
        """Read what `detach` would undo, for the caller to store first."""

    def detach(self, hosts: Collection[str]) -> ChangeResult:
        """Take fenced, empty hosts out of service, reversibly."""

    def restore(self, undos: Mapping[str, DetachUndo]) -> ChangeResult:
        """Put hosts back as `locate` found them, fences included."""

    def purge(self, hosts: Collection[str]) -> ChangeResult:
        """Remove every trace of empty hosts, or leave them vacant."""
