"""The `Scheduler` protocol for Grid Engine. A gate is a queue instance, named by its queue."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from schedulers.backlog import Backlog, Offer
from schedulers.commands import Commands, Reply, batches, checked, complaint
from schedulers.diagnosis import Finding, Setup, Timers
from schedulers.sge import complexes, diagnosing, holds, installation, layout, purging, waiting
from schedulers.sge.evicting import Evictor
from schedulers.sge.reading import read_snapshot
from schedulers.values import (
    Departure,
    Eviction,
    Gate,
    Journal,
    Location,
    NewHost,
    Outcome,
    Placement,
    Snapshot,
    Traits,
    Tuning,
)

RIGHTS = "nodectl must run as a Grid Engine manager (qconf -am) on an admin host (qconf -ah)"


class GridEngine:
    def __init__(self, location: Location, environment: Mapping[str, str], tuning: Tuning):
        self._installation = found = installation.find(location, environment)
        self._commands = Commands(found.programs, found.environment, tuning.timeout_seconds)
        self.traits = Traits(found.execd_port, release_command=holds.RELEASE_COMMAND)
        self._reservations = False

    def setup(self) -> Setup:
        return diagnosing.describe(self._installation)

    def diagnose(self, offers: Mapping[str, Offer], timers: Timers) -> Sequence[Finding]:
        return list(diagnosing.diagnose(self._commands, offers, timers))

    def snapshot(self) -> Snapshot:
        snapshot = read_snapshot(self._commands)
        self._reservations = any(host.reservations for host in snapshot.hosts.values())
        return snapshot

    def backlog(self, offers: Mapping[str, Offer]) -> Backlog:
        return waiting.read_backlog(self._commands, offers, reservations=self._reservations)

    def revive(self, jobs: Collection[str]) -> None:
        """Grid Engine shelves no job: it considers every one at each run."""

    def add(self, hosts: Sequence[NewHost]) -> Outcome:
        """Joining a group that a queue uses creates the execution host. It gets no admin rights."""
        checked(host.name for host in hosts)
        slots, groups = defaultdict(list), defaultdict(list)
        for host in hosts:
            groups[host.hostgroup].append(host.name)
            for queue in host.queues:
                slots[queue].append(f"[{host.name}={host.slots}]")
        replies = [
            self._commands.run("qconf", "-mattr", "queue", "slots", ",".join(batch), queue)
            for queue, overrides in slots.items()
            for batch in batches(overrides)
        ]
        for batch in batches(host.name for host in hosts if host.submit_host):
            replies.append(self._commands.run("qconf", "-as", ",".join(batch)))
        for group, names in groups.items():
            replies += self._join("hostgroup", group, names)
        self._declare_capacities(hosts)
        queues = {entry.name: entry for entry in layout.read_layout(self._commands)}
        snapshot, failures = self.snapshot(), {}
        for host in hosts:
            gates = snapshot.hosts[host.name].gates if host.name in snapshot.hosts else {}
            for queue in host.queues:
                if queue not in gates or host.name not in queues[queue].overridden:
                    failures[host.name] = (
                        f"it has no slots in {queue} ({complaint(replies, host.name)});"
                        f" check that {queue} uses {host.hostgroup}; {RIGHTS}"
                    )
        return Outcome(snapshot, failures)

    def fence(self, gates: Mapping[str, Collection[str]]) -> Outcome:
        replies = self._switch("-d", gates)
        snapshot = self.snapshot()
        unfenced = [h.name for h in map(snapshot.hosts.get, gates) if h and h.open_gates]
        return _outcome(snapshot, unfenced, replies)

    def unfence(self, gates: Mapping[str, Collection[str]]) -> Outcome:
        replies = self._switch("-e", gates)
        snapshot = self.snapshot()
        hosts = map(snapshot.hosts.get, gates)
        return _outcome(
            snapshot, [h.name for h in hosts if h and h.our_fence(gates[h.name])], replies
        )

    def evict(self, evictions: Sequence[Eviction], journal: Journal, *, requeue: bool) -> Outcome:
        return Evictor(self._commands, journal).evict(evictions, requeue=requeue)

    def release(self, jobs: Collection[str]) -> Collection[str]:
        return holds.release(self._commands, jobs)

    def settle(self, announced: Sequence[Departure], latest: Snapshot) -> Sequence[Departure]:
        """Requeues and deletions take effect at once, so a job that has left is settled."""
        return [
            departure
            for departure in announced
            if (host := latest.hosts.get(departure.host)) is None
            or not (host.problem or departure.job in host.jobs)
        ]

    def locate(self, hosts: Collection[str]) -> Mapping[str, Placement]:
        entries, snapshot = layout.read_layout(self._commands), self.snapshot()
        placements = {}
        for name in hosts:
            placement: dict[str, list[str]] = {"hostgroup": [], "queue": [], "disabled": []}
            for entry in entries:
                if name in entry.members:
                    placement[entry.kind].append(entry.name)
            if host := snapshot.hosts.get(name):
                placement["disabled"] = [q for q, gate in host.gates.items() if gate is Gate.CLOSED]
            placements[name] = placement
        return placements

    def detach(self, hosts: Collection[str]) -> Outcome:
        """Overrides such as slots stay, so `restore` has only the memberships to put back."""
        names = set(checked(hosts))
        replies = [
            reply
            for entry in layout.read_layout(self._commands)
            for reply in layout.leave(self._commands, entry, names)
        ]
        members = {name for entry in layout.read_layout(self._commands) for name in entry.members}
        snapshot = self.snapshot()
        attached = {host.name for host in snapshot.hosts.values() if host.attached}
        return _outcome(snapshot, names & (members | attached), replies)

    def restore(self, placements: Mapping[str, Placement]) -> Outcome:
        wanted = defaultdict(set)
        for name in checked(placements):
            for kind in ("hostgroup", "queue"):
                for entry_name in placements[name][kind]:
                    wanted[kind, entry_name].add(name)
        replies = [reply for key, names in wanted.items() for reply in self._join(*key, names)]
        # Rejoining creates fresh queue instances, which have forgotten that they were disabled.
        disabled = {name: placement["disabled"] for name, placement in placements.items()}
        replies += self._switch("-d", disabled)
        failed: set[str] = set()
        for entry in layout.read_layout(self._commands):
            failed |= wanted[entry.kind, entry.name] - entry.members
        snapshot = self.snapshot()
        hosts = map(snapshot.hosts.get, placements)
        failed |= {h.name for h in hosts if h and h.open_gates.intersection(disabled[h.name])}
        return _outcome(snapshot, failed, replies)

    def purge(self, hosts: Collection[str]) -> Outcome:
        return purging.purge(self._commands, hosts)

    def _declare_capacities(self, hosts: Sequence[NewHost]) -> None:
        """If this fails, jobs that ask for a GPU wait beside the host, and `why` shows that."""
        (definitions, _), alike = complexes.read_complexes(self._commands), defaultdict(list)
        for host in hosts:
            alike[complexes.capacities(definitions, host.memory, host.gpus)].append(host.name)
        for values, names in alike.items():
            if values:
                option = ["-mattr", "exechost", "complex_values", values]
                self._commands.run_batched("qconf", option, names)

    def _switch(self, option: str, gates: Mapping[str, Collection[str]]) -> list[Reply]:
        instances = [f"{queue}@{host}" for host in checked(gates) for queue in sorted(gates[host])]
        return self._commands.run_batched("qmod", [option], instances)

    def _join(self, kind: str, name: str, hosts: Collection[str]) -> Iterator[Reply]:
        """One name that qmaster cannot resolve fails the call, so the rest are tried without it."""
        replies = list(layout.change_members(self._commands, "-mattr", kind, name, hosts))
        yield from replies
        errors = " ".join(line for reply in replies if reply.status for line in reply.lines)
        blamed = {host for host in hosts if f'"{host}"' in errors}
        if blamed:
            yield from self._join(kind, name, set(hosts) - blamed)


def _outcome(snapshot: Snapshot, failed: Collection[str], replies: list[Reply]) -> Outcome:
    return Outcome(snapshot, {name: f"{complaint(replies, name)}; {RIGHTS}" for name in failed})
