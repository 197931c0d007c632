"""What every scheduler backend provides."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from schedulers.backlog import Backlog, Offer
from schedulers.diagnosis import Finding, Setup, Timers
from schedulers.values import (
    Departure,
    Eviction,
    Journal,
    NewHost,
    Outcome,
    Placement,
    Snapshot,
    Traits,
)


class Scheduler(Protocol):
    """Every method takes any number of hosts at a fixed cost in commands, and is safe to repeat.

    A host that cannot be changed is named in the Outcome, and does not hold up the others.
    SchedulerError means that the result is unknown.
    """

    @property
    def traits(self) -> Traits: ...

    def setup(self) -> Setup: ...

    def diagnose(self, offers: Mapping[str, Offer], timers: Timers) -> Sequence[Finding]:
        """What is amiss in the scheduler's configuration. It changes nothing."""

    def snapshot(self) -> Snapshot:
        """Every host, with its jobs. Whole, or an error."""

    def backlog(self, offers: Mapping[str, Offer]) -> Backlog:
        """The waiting jobs. One that cannot be understood says so, and hides no other."""

    def revive(self, jobs: Collection[str]) -> None:
        """Have shelved jobs considered again. The next backlog shows whether that worked."""

    def add(self, hosts: Sequence[NewHost]) -> Outcome:
        """Let the hosts take jobs once their daemons run."""

    def fence(self, gates: Mapping[str, Collection[str]]) -> Outcome:
        """Close these gates of each host. It fails for a host that still has one open."""

    def unfence(self, gates: Mapping[str, Collection[str]]) -> Outcome:
        """Open these gates of each host, and no others."""

    def evict(self, evictions: Sequence[Eviction], journal: Journal, *, requeue: bool) -> Outcome:
        """Requeue the jobs that allow it, if `requeue`, and end the rest.

        Only the very runs named are touched, and only while their host is fenced. A job cannot
        start again while its old run may live: either the scheduler sees to that, or the job is
        held, and its Departure has `live_hosts`.
        """

    def release(self, jobs: Collection[str]) -> Collection[str]:
        """Lift the holds that `evict` put on these jobs. Returns those that still have one."""

    def settle(self, announced: Sequence[Departure], latest: Snapshot) -> Sequence[Departure]:
        """Finish what `evict` began. Returns the departures that are over, with their true fates.

        Offer each again until it is returned, even after a restart.
        """

    def locate(self, hosts: Collection[str]) -> Mapping[str, Placement]:
        """Read what `detach` would undo, for the caller to store first."""

    def detach(self, hosts: Collection[str]) -> Outcome:
        """Take fenced, empty hosts out of service, reversibly."""

    def restore(self, placements: Mapping[str, Placement]) -> Outcome:
        """Put hosts back as `locate` found them, fences included."""

    def purge(self, hosts: Collection[str]) -> Outcome:
        """Remove every trace of empty hosts, or leave them vacant."""
