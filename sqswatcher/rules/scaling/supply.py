"""The room that the cluster has for jobs: on its hosts, on nodes that are coming, and to be had."""

from collections.abc import Iterator, Mapping

from schedulers.model import Host
from schedulers.pending import HostCapacity, PendingJobs, Resources
from sqswatcher.model.drain import Cancelled
from sqswatcher.model.ledger_state import LedgerState
from sqswatcher.model.node import Node, NodeState
from sqswatcher.model.observation import Observation
from sqswatcher.rules.scaling.binpack import Bin, BinKind, PoolHeadroom
from sqswatcher.rules.scaling.pools import PoolView

# About as long as a master takes to hear from every host.
ARRIVAL_SECONDS = 45


def pool_headrooms(
    observed: Observation, pending_jobs: PendingJobs, pools: Mapping[str, PoolView]
) -> dict[str, PoolHeadroom]:
    return {
        name: PoolHeadroom(
            name,
            spec.resources(pool.settings.slots),
            pending_jobs.labels[name],
            most=pool.group.maximum // spec.weight,
            headroom=pool.headroom(spec.weight),
        )
        for name, pool in pools.items()
        if (spec := observed.specs.get(name))
    }


def bins(
    observed: Observation,
    stored: LedgerState,
    pending_jobs: PendingJobs,
    pools: Mapping[str, PoolView],
    supplied: Mapping[str, PoolHeadroom],
) -> Iterator[Bin]:
    for node in sorted(stored.nodes.values(), key=lambda node: node.id):
        host, room = (
            observed.scheduler.hosts.get(node.host or ""),
            pending_jobs.rooms.get(node.host or ""),
        )
        supply = supplied.get(node.pool or "")
        if host and room and _serves(node, host, observed):
            labels = room.labels | pending_jobs.labels.get(node.pool or "", frozenset())
            if room.idle and room.free.slots and host.empty and node.state is NodeState.ACTIVE:
                typical = supply and _is_typical(node, supply, observed)
                yield _idle(node, room._replace(labels=labels), supply if typical else None)
            else:
                yield Bin(BinKind.BUSY, *room.free, room.memory, labels, node.pool, None, room.idle)
        elif supply and _retiring_for_idleness(node):
            yield supply.bin(BinKind.IDLE, node.id)
        elif supply and node.boot_counted and _about_to_serve(node, room, observed):
            yield supply.bin(BinKind.COMING)
    for name, supply in supplied.items():
        pool = pools[name]
        coming = len(pool.booting) + pool.unlisted + pool.unlaunched(observed.specs[name].weight)
        yield from (supply.bin(BinKind.COMING) for _ in range(coming))


def _serves(node: Node, host: Host, observed: Observation) -> bool:
    """A node that is fenced, silent or doomed is not capacity."""
    if node.state is NodeState.ACTIVE:
        instance = observed.cloud.instances.get(node.instance_id or "")
        if node.interruption or node.admin_fence or (instance and instance.dying):
            return False
    elif node.state is not NodeState.UNMANAGED or not host.open_queues:
        return False
    return host.reachable and host.attached and not host.read_error


def _about_to_serve(node: Node, room: HostCapacity | None, observed: Observation) -> bool:
    """It has only just joined or returned, or the master has restarted and is yet to hear it."""
    if (
        node.state is not NodeState.ACTIVE
        or node.interruption
        or node.admin_fence
        or (room and not room.idle)
    ):
        return False
    return (
        observed.now
        < (node.unreachable.since if node.unreachable else node.since) + ARRIVAL_SECONDS
    )


def _retiring_for_idleness(node: Node) -> bool:
    """It can still be called back, which is quicker than a launch."""
    leaving = node.state in (NodeState.DRAINING, NodeState.TERMINATING) and not node.terminate_call
    return bool(
        leaving
        and node.drain_request
        and node.drain_request.policy.cancelled is Cancelled.WHEN_NOT_IDLE
        and not node.interruption
    )


def _is_typical(node: Node, supply: PoolHeadroom, observed: Observation) -> bool:
    """Not, for one, from before the group was given a larger instance type."""
    instance, spec = (
        observed.cloud.instances.get(node.instance_id or ""),
        observed.specs[supply.pool],
    )
    return instance is None or (
        (instance.vcpus or spec.vcpus) >= spec.vcpus
        and (instance.memory or spec.memory) >= spec.memory
        and (instance.memory is None or instance.gpus >= spec.gpus)
    )


def _idle(node: Node, room: HostCapacity, supply: PoolHeadroom | None) -> Bin:
    """An idle node is credited with all that its pool promises, even if it has less.

    A job that the promise fits is then seen to wait beside it. Going by the node alone, we would
    launch one disappointment after another.
    """
    free, memory = room.free, room.memory
    if supply:
        free = Resources(*map(max, free, supply.spec))
        memory = max(memory, supply.spec.memory)
    return Bin(BinKind.IDLE, *free, memory, room.labels, node.pool, node.id)
