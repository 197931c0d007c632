"""The cluster's free capacity: on existing hosts, on booting nodes, and on nodes it may launch."""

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
        host = observed.scheduler.hosts.get(node.host or "")
        capacity = pending_jobs.capacities.get(node.host or "")
        supply = supplied.get(node.pool or "")
        if host and capacity and _takes_jobs(node, host, observed):
            labels = capacity.labels | pending_jobs.labels.get(node.pool or "", frozenset())
            if (
                capacity.idle
                and capacity.free.slots
                and host.empty
                and node.state is NodeState.ACTIVE
            ):
                meets_spec = supply and _meets_spec(node, supply, observed)
                yield _idle_bin(
                    node, capacity._replace(labels=labels), supply if meets_spec else None
                )
            else:
                yield Bin(
                    BinKind.BUSY,
                    *capacity.free,
                    capacity.memory,
                    labels,
                    node.pool,
                    None,
                    capacity.idle,
                )
        elif supply and _retiring_for_idleness(node):
            yield supply.bin(BinKind.IDLE, node.id)
        elif supply and node.boot_counted and _about_to_take_jobs(node, capacity, observed):
            yield supply.bin(BinKind.COMING)
    for name, supply in supplied.items():
        pool = pools[name]
        coming = len(pool.booting) + pool.unlisted + pool.unlaunched(observed.specs[name].weight)
        yield from (supply.bin(BinKind.COMING) for _ in range(coming))


def _takes_jobs(node: Node, host: Host, observed: Observation) -> bool:
    """Whether the host can take jobs: it is not fenced, unreachable or about to be shut down."""
    if node.state is NodeState.ACTIVE:
        instance = observed.cloud.instances.get(node.instance_id or "")
        if node.interruption or node.admin_fence or (instance and instance.dying):
            return False
    elif node.state is not NodeState.UNMANAGED or not host.open_queues:
        return False
    return host.reachable and host.attached and not host.read_error


def _about_to_take_jobs(node: Node, capacity: HostCapacity | None, observed: Observation) -> bool:
    """Whether the node has just joined or returned, or a restarted master has yet to reach it."""
    if (
        node.state is not NodeState.ACTIVE
        or node.interruption
        or node.admin_fence
        or (capacity and not capacity.idle)
    ):
        return False
    since = node.unreachable.since if node.unreachable else node.since
    return observed.now < since + ARRIVAL_SECONDS


def _retiring_for_idleness(node: Node) -> bool:
    """Whether the node's idle retirement can still be cancelled, which is faster than a launch."""
    leaving = node.state in (NodeState.DRAINING, NodeState.TERMINATING) and not node.terminate_call
    return bool(
        leaving
        and node.drain_request
        and node.drain_request.policy.cancelled is Cancelled.WHEN_NOT_IDLE
        and not node.interruption
    )


def _meets_spec(node: Node, supply: PoolHeadroom, observed: Observation) -> bool:
    """Whether the node meets its pool's instance spec. One of an older, smaller type does not."""
    instance = observed.cloud.instances.get(node.instance_id or "")
    spec = observed.specs[supply.pool]
    return instance is None or (
        (instance.vcpus or spec.vcpus) >= spec.vcpus
        and (instance.memory or spec.memory) >= spec.memory
        and (instance.memory is None or instance.gpus >= spec.gpus)
    )


def _idle_bin(node: Node, capacity: HostCapacity, supply: PoolHeadroom | None) -> Bin:
    """Credit an idle node with its pool's full instance spec, even if the node offers less.

    A job that fits the spec but not the real node is then detected as stalled. Otherwise nodectl
    would keep launching identical nodes that cannot run the job.
    """
    free, memory = capacity.free, capacity.memory
    if supply:
        free = Resources(*map(max, free, supply.spec))
        memory = max(memory, supply.spec.memory)
    return Bin(BinKind.IDLE, *free, memory, capacity.labels, node.pool, node.id)
