"""The `Scheduler` protocol for Slurm."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from urllib.parse import quote, unquote

from schedulers.backlog import Backlog, Offer
from schedulers.commands import Commands, Reply, complaint
from schedulers.diagnosis import Finding, Setup, Timers
from schedulers.slurm import diagnosing, evicting, installation, membership, settling
from schedulers.slurm.controller import Controller
from schedulers.slurm.state import OUR_PREFIX
from schedulers.slurm.waiting import SHELVED, BacklogReader
from schedulers.values import (
    Departure,
    Eviction,
    Host,
    Journal,
    Location,
    NewHost,
    Outcome,
    Placement,
    Snapshot,
    Traits,
    Tuning,
)

RIGHTS = "nodectl must run as root or as SlurmUser"
FENCE_REASON = f"{OUR_PREFIX}fenced"
# Killed outright, slurmctld has been seen to lose updates up to 4 s old, and none that were 6.
FENCE_DURABLE_SECONDS = 6


class Slurm:
    def __init__(self, location: Location, environment: Mapping[str, str], tuning: Tuning):
        self._installation = found = installation.find(location, environment)
        self._commands = Commands(found.programs, found.environment, tuning.timeout_seconds)
        self._controller = Controller(self._commands)
        self._backlog = BacklogReader(self._commands)
        self._fast_requeue = tuning.fast_requeue
        self.traits = Traits(
            found.slurmd_port,
            registers_itself=True,
            resume_command="scontrol update NodeName={host} State=RESUME",
            fence_durable_seconds=FENCE_DURABLE_SECONDS,
            cancels_reservations=False,
        )

    def setup(self) -> Setup:
        return diagnosing.describe(self._installation)

    def diagnose(self, offers: Mapping[str, Offer], timers: Timers) -> Sequence[Finding]:
        return list(diagnosing.diagnose(self._commands, offers, timers))

    def snapshot(self) -> Snapshot:
        return self._controller.read(whole=True).snapshot

    def backlog(self, offers: Mapping[str, Offer]) -> Backlog:
        return self._backlog.read(self._controller.recent(), offers)

    def revive(self, jobs: Collection[str]) -> None:
        """A release lifts anyone's hold, so only a job just seen shelved gets one."""
        listed = self._controller.read_jobs().listing.jobs.values()
        shelved = [job.id for job in listed if job.state == "PENDING" and job.reason == SHELVED]
        ids = [i for i in shelved if i in jobs or i.partition("_")[0] in jobs]
        self._controller.on_jobs(["release"], ids)

    def add(self, hosts: Sequence[NewHost]) -> Outcome:
        return membership.add(self._controller, hosts)

    def fence(self, gates: Mapping[str, Collection[str]]) -> Outcome:
        """The last writer of a Reason wins, so a node that anyone has fenced is not written to."""
        hosts = self._hosts(name for name in gates if gates[name])
        names = [host.name for host in hosts if host.open_gates]
        replies = self._controller.set_nodes(names, "State=DRAIN", f"Reason={FENCE_REASON}")
        return self._verify(gates, replies, lambda host: not host.open_gates)

    def unfence(self, gates: Mapping[str, Collection[str]]) -> Outcome:
        closed = [host for host in self._hosts(n for n in gates if gates[n]) if host.closed_gates]
        replies = self._controller.set_nodes(
            [h.name for h in closed if h.attached], "State=UNDRAIN"
        )
        down = [host.name for host in closed if not host.attached]
        replies += self._controller.set_nodes(down, "State=RESUME")
        return self._verify([h.name for h in closed], replies, lambda host: not host.closed_gates)

    def evict(self, evictions: Sequence[Eviction], journal: Journal, *, requeue: bool) -> Outcome:
        return evicting.evict(self._controller, evictions, journal, requeue=requeue)

    def release(self, jobs: Collection[str]) -> Collection[str]:
        """`evict` holds none: Slurm keeps a job COMPLETING until its live nodes have killed it."""
        return ()

    def settle(self, announced: Sequence[Departure], latest: Snapshot) -> Sequence[Departure]:
        return settling.settle(self._controller, announced, fast_requeue=self._fast_requeue)

    def locate(self, hosts: Collection[str]) -> Mapping[str, Placement]:
        state = self._controller.recent()
        placements: dict[str, Placement] = {name: {} for name in hosts}
        for host in self._hosts(hosts):
            if host.attached:  # one that was DOWN already has nothing to be restored to
                reason = state.foreign_reason(host.name) or FENCE_REASON
                placements[host.name] = {"reason": [quote(reason, errors="surrogateescape")]}
        return placements

    def detach(self, hosts: Collection[str]) -> Outcome:
        """DOWN would requeue any job, so only nodes just seen fenced and empty get it."""
        state = self._controller.recent()
        found = [state.hosts[name] for name in hosts if name in state.hosts]
        ready = [host.name for host in found if host.fenced and host.empty and host.attached]
        reasons = {name: state.foreign_reason(name) or FENCE_REASON for name in ready}
        replies = self._controller.set_state("DOWN", reasons)
        return self._verify(hosts, replies, lambda host: not host.attached)

    def restore(self, placements: Mapping[str, Placement]) -> Outcome:
        wanted = {
            name: unquote(placement["reason"][0], errors="surrogateescape")
            for name, placement in placements.items()
            if placement
        }
        # A node that an administrator has drained since the detach is left as they set it.
        state = self._controller.recent()
        hosts = [
            h for h in self._hosts(wanted) if state.foreign_reason(h.name) in (None, wanted[h.name])
        ]
        # Only RESUME lifts DOWN, and it lifts the drain too. No job can land in between: a resumed
        # node counts as not responding until slurmctld has called it.
        down = [host.name for host in hosts if not host.attached]
        replies = self._controller.set_nodes(down, "State=RESUME")
        reasons = {h.name: wanted[h.name] for h in hosts if h.open_gates or not h.attached}
        replies += self._controller.set_state("DRAIN", reasons)
        return self._verify(reasons, replies, lambda host: host.attached and not host.open_gates)

    def purge(self, hosts: Collection[str]) -> Outcome:
        return membership.purge(self._controller, hosts)

    def _hosts(self, names: Iterable[str]) -> list[Host]:
        hosts = self._controller.recent().hosts
        return [hosts[name] for name in names if name in hosts]

    def _verify(
        self, names: Collection[str], replies: list[Reply], done: Callable[[Host], bool]
    ) -> Outcome:
        snapshot = self._controller.read().snapshot
        failed = [
            name for name in names if name in snapshot.hosts and not done(snapshot.hosts[name])
        ]
        return Outcome(snapshot, {name: f"{complaint(replies, name)}; {RIGHTS}" for name in failed})
