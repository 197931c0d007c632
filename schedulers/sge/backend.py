"""The `Scheduler` protocol for Grid Engine.

`Host.queues` has one entry per queue instance, keyed by the name of its cluster queue.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from schedulers.checks import DiscoveredConfig, Finding, Timers
from schedulers.model import (
    Capabilities,
    ChangeResult,
    DetachUndo,
    EvictionRecorder,
    EvictionRequest,
    JobEviction,
    NewHost,
    QueueState,
    Snapshot,
)
from schedulers.pending import PendingJobs
from schedulers.runner import CommandResult, CommandRunner, batches, error_for, validated_hosts
from schedulers.sge import checks, complexes, discovery, holds, pending, purge, qconf
from schedulers.sge.evict import Evictor
from schedulers.sge.options import Config
from schedulers.sge.snapshot import read_snapshot

PERMISSIONS_HINT = (
    "nodectl must run as a Grid Engine manager (qconf -am) on an admin host (qconf -ah)"
)


class GridEngine:
    def __init__(self, config: Config, environment: Mapping[str, str]):
        self._installation = found = discovery.find(config, environment)
        self._pools = config.pools
        self._commands = CommandRunner(found.programs, found.environment, config.timeout_seconds)
        self.capabilities = Capabilities(found.execd_port, release_command=holds.RELEASE_COMMAND)
        self._has_reservations = False

    def discovered_config(self) -> DiscoveredConfig:
        return checks.describe(self._installation)

    def diagnose(self, timers: Timers) -> Sequence[Finding]:
        return list(checks.diagnose(self._commands, self._pools, timers))

    def snapshot(self) -> Snapshot:
        snapshot = read_snapshot(self._commands)
        self._has_reservations = any(host.reservations for host in snapshot.hosts.values())
        return snapshot

    def pending_jobs(self) -> PendingJobs:
        return pending.read_pending_jobs(
            self._commands, self._pools, reservations=self._has_reservations
        )

    def retry_jobs(self, jobs: Collection[str]) -> None:
        """Nothing to do: Grid Engine reconsiders every pending job in each scheduling run."""

    def add(self, hosts: Sequence[NewHost]) -> ChangeResult:
        """Add hosts to their pool's host group, without making them admin hosts.

        Grid Engine creates the execution host when it joins a group that a queue uses.
        """
        validated_hosts(host.name for host in hosts)
        slots, groups = defaultdict(list), defaultdict(list)
        for host in hosts:
            groups[self._pools[host.pool].hostgroup].append(host.name)
            for queue in self._pools[host.pool].queues:
                slots[queue].append(f"[{host.name}={host.slots}]")
        replies = [
            self._commands.run("qconf", "-mattr", "queue", "slots", ",".join(batch), queue)
            for queue, overrides in slots.items()
            for batch in batches(overrides)
        ]
        for batch in batches(host.name for host in hosts if self._pools[host.pool].submit_host):
            replies.append(self._commands.run("qconf", "-as", ",".join(batch)))
        for group, names in groups.items():
            replies += self._join("hostgroup", group, names)
        self._declare_capacities(hosts)
        queues = {entry.name: entry for entry in qconf.read_layout(self._commands)}
        snapshot, failures = self.snapshot(), {}
        for host in hosts:
            listed = snapshot.hosts[host.name].queues if host.name in snapshot.hosts else {}
            options = self._pools[host.pool]
            for queue in options.queues:
                if queue not in listed or host.name not in queues[queue].overridden:
                    failures[host.name] = (
                        f"it has no slots in {queue} ({error_for(replies, host.name)});"
                        f" check that {queue} uses {options.hostgroup}; {PERMISSIONS_HINT}"
                    )
        return ChangeResult(snapshot, failures)

    def fence(self, queues: Mapping[str, Collection[str]]) -> ChangeResult:
        replies = self._qmod_queues("-d", queues)
        snapshot = self.snapshot()
        unfenced = [h.name for h in map(snapshot.hosts.get, queues) if h and h.open_queues]
        return _change_result(snapshot, unfenced, replies)

    def unfence(self, queues: Mapping[str, Collection[str]]) -> ChangeResult:
        replies = self._qmod_queues("-e", queues)
        snapshot = self.snapshot()
        hosts = map(snapshot.hosts.get, queues)
        return _change_result(
            snapshot, [h.name for h in hosts if h and h.our_fence(queues[h.name])], replies
        )

    def evict(
        self, evictions: Sequence[EvictionRequest], record: EvictionRecorder, *, requeue: bool
    ) -> ChangeResult:
        return Evictor(self._commands, record).evict(evictions, requeue=requeue)

    def release(self, jobs: Collection[str]) -> Collection[str]:
        return holds.release(self._commands, jobs)

    def confirm_evictions(
        self, announced: Sequence[JobEviction], latest: Snapshot
    ) -> Sequence[JobEviction]:
        """Requeues and deletions take effect at once, so a job that left its host is confirmed."""
        return [
            eviction
            for eviction in announced
            if (host := latest.hosts.get(eviction.host)) is None
            or not (host.read_error or eviction.job in host.jobs)
        ]

    def read_detach_undo(self, hosts: Collection[str]) -> Mapping[str, DetachUndo]:
        entries, snapshot = qconf.read_layout(self._commands), self.snapshot()
        undos = {}
        for name in hosts:
            undo: dict[str, list[str]] = {"hostgroup": [], "queue": [], "disabled": []}
            for entry in entries:
                if name in entry.members:
                    undo[entry.kind].append(entry.name)
            if host := snapshot.hosts.get(name):
                undo["disabled"] = [
                    q for q, state in host.queues.items() if state is QueueState.CLOSED
                ]
            undos[name] = undo
        return undos

    def detach(self, hosts: Collection[str]) -> ChangeResult:
        """Remove only group and queue memberships. Overrides such as slots stay, for `restore`."""
        names = set(validated_hosts(hosts))
        replies = [
            reply
            for entry in qconf.read_layout(self._commands)
            for reply in qconf.remove_members(self._commands, entry, names)
        ]
        members = {name for entry in qconf.read_layout(self._commands) for name in entry.members}
        snapshot = self.snapshot()
        attached = {host.name for host in snapshot.hosts.values() if host.attached}
        return _change_result(snapshot, names & (members | attached), replies)

    def restore(self, undos: Mapping[str, DetachUndo]) -> ChangeResult:
        wanted = defaultdict(set)
        for name in validated_hosts(undos):
            for kind in ("hostgroup", "queue"):
                for entry_name in undos[name][kind]:
                    wanted[kind, entry_name].add(name)
        replies = [reply for key, names in wanted.items() for reply in self._join(*key, names)]
        # Rejoining creates new queue instances, which are enabled even if the old ones were not.
        disabled = {name: undo["disabled"] for name, undo in undos.items()}
        replies += self._qmod_queues("-d", disabled)
        failed: set[str] = set()
        for entry in qconf.read_layout(self._commands):
            failed |= wanted[entry.kind, entry.name] - entry.members
        snapshot = self.snapshot()
        hosts = map(snapshot.hosts.get, undos)
        failed |= {h.name for h in hosts if h and h.open_queues.intersection(disabled[h.name])}
        return _change_result(snapshot, failed, replies)

    def purge(self, hosts: Collection[str]) -> ChangeResult:
        return purge.purge(self._commands, hosts)

    def _declare_capacities(self, hosts: Sequence[NewHost]) -> None:
        """Set complex_values. On failure, GPU jobs stay pending, and `nodectl why` shows that."""
        definitions, _ = complexes.read_complexes(self._commands)
        hosts_by_values = defaultdict(list)
        for host in hosts:
            values = complexes.capacities(definitions, host.memory, host.gpus)
            hosts_by_values[values].append(host.name)
        for values, names in hosts_by_values.items():
            if values:
                option = ["-mattr", "exechost", "complex_values", values]
                self._commands.run_batched("qconf", option, names)

    def _qmod_queues(
        self, option: str, queues: Mapping[str, Collection[str]]
    ) -> list[CommandResult]:
        instances = [
            f"{queue}@{host}" for host in validated_hosts(queues) for queue in sorted(queues[host])
        ]
        return self._commands.run_batched("qmod", [option], instances)

    def _join(self, kind: str, name: str, hosts: Collection[str]) -> Iterator[CommandResult]:
        """Add hosts to a group or queue.

        One name that qmaster cannot resolve fails the whole call, so the call is repeated without
        it.
        """
        replies = list(qconf.change_members(self._commands, "-mattr", kind, name, hosts))
        yield from replies
        errors = " ".join(line for reply in replies if reply.status for line in reply.lines)
        rejected = {host for host in hosts if f'"{host}"' in errors}
        if rejected:
            yield from self._join(kind, name, set(hosts) - rejected)


def _change_result(
    snapshot: Snapshot, failed: Collection[str], replies: list[CommandResult]
) -> ChangeResult:
    return ChangeResult(
        snapshot, {name: f"{error_for(replies, name)}; {PERMISSIONS_HINT}" for name in failed}
    )
