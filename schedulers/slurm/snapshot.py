"""One reading of the controller, and what it means in the protocol's terms."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from schedulers.model import Host, QueueState, Snapshot, is_host_name
from schedulers.runner import quote
from schedulers.slurm.parsing import ENDED, JobListing, JobRecord, NodeRecord, Reservation

# A node has one gate, and one Reason. The prefix is the only sign of whose fence it is.
NODE_QUEUE = "node"
OUR_PREFIX = "nodectl:"
PLACEHOLDER_REASON = f"{OUR_PREFIX}instance gone"
STAND_IN_PREFIX = "nodectl-call-"

_SLURMS_OWN_REASONS = (
    *("Not responding", "Node unexpectedly rebooted", "NO NETWORK ADDRESS"),
    *("reboot timed out", "ResumeTimeout reached"),
)
_UNHEARD = {
    *("NOT_RESPONDING", "UNKNOWN", "FUTURE", "REBOOT_ISSUED"),
    *("POWERED_DOWN", "POWERING_UP", "POWERING_DOWN"),
}
_UNDERSTOOD = _UNHEARD | {
    *("IDLE", "MIXED", "ALLOCATED", "DOWN", "DRAIN", "FAIL", "COMPLETING", "INVALID_REG"),
    *("REBOOT_REQUESTED", "CANCEL_REBOOT", "POWER_DOWN", "POWER_UP", "RESUME", "UNDRAIN"),
    *("PLANNED", "BLOCKED", "PERFCTRS", "RESERVED", "MAINTENANCE"),
    *("DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "CLOUD", "EXTERNAL"),
}


@dataclass(frozen=True)
class SlurmSnapshot:
    nodes: Mapping[str, NodeRecord]
    listing: JobListing
    reservations: Mapping[str, Reservation]

    @cached_property
    def jobs_on(self) -> Mapping[str, list[JobRecord]]:
        """Node states cannot tell this: one that holds only a suspended job shows IDLE."""
        found = defaultdict(list)
        for job in self.listing.jobs.values():
            for host in job.hosts:
                found[host].append(job)
        return dict(found)

    @cached_property
    def hosts(self) -> Mapping[str, Host]:
        # Another tool may have deleted a node from under its jobs, which must still be cleared.
        deleted = frozenset({"DOWN", "NOT_RESPONDING"})
        reason = "not in Slurm's list of nodes, though a job names it"
        unlisted = {name: NodeRecord(name, deleted, reason=reason) for name in self.jobs_on}
        return {name: self._host(node) for name, node in {**unlisted, **self.nodes}.items()}

    @cached_property
    def snapshot(self) -> Snapshot:
        real = {n: host for n, host in self.hosts.items() if not n.startswith(STAND_IN_PREFIX)}
        waiting = sum(job.state == "PENDING" for job in self.listing.jobs.values())
        unreadable = [
            f"squeue has a row that cannot be read: {quote([row])}"
            for row, names in self.listing.garbled.items()
            if names.isdisjoint(real)
        ]
        unreadable += [
            f"the nodes of reservation {quote([name])} cannot be read"
            for name, reservation in self.reservations.items()
            if reservation.garbled
        ]
        return Snapshot(real, bool(self.leftovers), waiting, unreadable=tuple(unreadable))

    @cached_property
    def leftovers(self) -> list[str]:
        """Our stand-ins, and dead nodes' records that had to stay, where they can now go."""
        return [
            name
            for name, host in self.hosts.items()
            if (name.startswith(STAND_IN_PREFIX) or host.placeholder) and self.deletable(name)
        ]

    def deletable(self, name: str) -> bool:
        """Slurm accepts several deletes that then do harm.

        slurmctld 22.05 dies of deleting a node that is in slurm.conf, holds a suspended job, or was
        the batch host of a job that is still completing elsewhere. And at its next reconfigure, any
        version fails a job whose --nodelist names a deleted node, even one that runs on another.
        """
        return self.has(name, "DYNAMIC_NORM") and self.hosts[name].empty and name not in self._named

    @cached_property
    def _named(self) -> frozenset[str]:
        """The nodes that a job or a reservation asks for by name."""
        jobs = (job.pinned_to for job in self.listing.jobs.values() if job.state not in ENDED)
        reservations = (each.nodes for each in self.reservations.values() if not each.all_nodes)
        return frozenset[str]().union(*jobs, *reservations)

    @property
    def consistent(self) -> bool:
        """Nodes and jobs are read one after the other, so a job may end in between."""
        return not any(map(self._busy_without_jobs, self.nodes.values()))

    def has(self, name: str, flag: str) -> bool:
        return name in self.nodes and flag in self.nodes[name].state

    def foreign_reason(self, name: str) -> str | None:
        host = self.hosts[name]
        return (host.note or "unknown") if host.queues[NODE_QUEUE] is QueueState.THEIRS else None

    def _host(self, node: NodeRecord) -> Host:
        out = node.state & {"DRAIN", "DOWN", "FAIL"}
        # After UNDRAIN, 25.11 keeps the old Reason: it counts only while the node is out.
        reason = node.reason if out else ""
        if not out or (out == {"DOWN"} and reason.startswith(_SLURMS_OWN_REASONS)):
            queue_state = QueueState.OPEN  # Slurm may put such a node back by itself
        else:
            queue_state = QueueState.OURS if reason.startswith(OUR_PREFIX) else QueueState.THEIRS
        reservations = [
            name
            for name, reservation in self.reservations.items()
            if node.name in reservation.nodes and not reservation.future_maintenance
        ]
        return Host(
            node.name,
            reachable=not node.state & _UNHEARD,
            attached="DOWN" not in node.state,
            queues={NODE_QUEUE: queue_state},
            jobs=tuple(job.run for job in self.jobs_on.get(node.name, ())),
            reservations=tuple(reservations or sorted(node.state & {"RESERVED", "MAINTENANCE"})),
            address=node.address,
            note=reason or None,
            placeholder="DOWN" in node.state and reason.startswith(PLACEHOLDER_REASON),
            read_error=self._problem(node),
        )

    def _problem(self, node: NodeRecord) -> str | None:
        if not node.state or not is_host_name(node.name):
            return "its record in `scontrol show node` cannot be read"
        if strange := node.state - _UNDERSTOOD:
            return f"Slurm has it in state {'+'.join(sorted(strange))}"
        for row, names in self.listing.garbled.items():
            if node.name in names:
                return f"squeue has a row that names it and cannot be read: {quote([row])}"
        if self._busy_without_jobs(node):
            return "it has CPUs in use, but squeue lists no job there"
        return None

    def _busy_without_jobs(self, node: NodeRecord) -> bool:
        busy = node.cpus_in_use or "COMPLETING" in node.state
        return busy and "DOWN" not in node.state and node.name not in self.jobs_on
