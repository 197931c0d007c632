"""The room that the cluster has for jobs: on its hosts, on nodes that are coming, and to be had."""

from collections.abc import Iterator, Mapping

from schedulers.backlog import Backlog, Resources, Room
from schedulers.values import Host
from sqswatcher.rules.growth.fitting import Bin, Kind, Supply
from sqswatcher.rules.growth.pools import Pool
from sqswatcher.rules.node import Cause, Node, State
from sqswatcher.rules.world import Books, World

# About as long as a master takes to hear from every host.
ARRIVAL_SECONDS = 45


def supplies(world: World, backlog: Backlog, pools: Mapping[str, Pool]) -> dict[str, Supply]:
    return {
        name: Supply(
            name,
            shape.resources(pool.settings.slots),
            backlog.labels[name],
            most=pool.group.maximum // shape.weight,
            headroom=pool.headroom(shape.weight),
        )
        for name, pool in pools.items()
        if (shape := world.shapes.get(name))
    }


def bins(
    world: World,
    books: Books,
    backlog: Backlog,
    pools: Mapping[str, Pool],
    supplied: Mapping[str, Supply],
) -> Iterator[Bin]:
    for node in sorted(books.nodes.values(), key=lambda node: node.id):
        host, room = world.scheduler.hosts.get(node.host or ""), backlog.rooms.get(node.host or "")
        supply = supplied.get(node.pool or "")
        if host and room and _serves(node, host, world):
            labels = room.labels | backlog.labels.get(node.pool or "", frozenset())
            if room.idle and room.free.slots and host.empty and node.state is State.ACTIVE:
                typical = supply and _is_typical(node, supply, world)
                yield _idle(node, room._replace(labels=labels), supply if typical else None)
            else:
                yield Bin(Kind.BUSY, *room.free, room.memory, labels, node.pool, None, room.idle)
        elif supply and _retiring_for_idleness(node):
            yield supply.bin(Kind.IDLE, node.id)
        elif supply and node.tallied and _about_to_serve(node, room, world):
            yield supply.bin(Kind.COMING)
    for name, supply in supplied.items():
        pool = pools[name]
        coming = len(pool.booting) + pool.unenrolled + pool.unlaunched(world.shapes[name].weight)
        yield from (supply.bin(Kind.COMING) for _ in range(coming))


def _serves(node: Node, host: Host, world: World) -> bool:
    """A node that is fenced, silent or doomed is not capacity."""
    if node.state is State.ACTIVE:
        instance = world.cloud.instances.get(node.instance_id or "")
        if node.notice or node.admin_fence or (instance and instance.dying):
            return False
    elif node.state is not State.UNMANAGED or not host.open_gates:
        return False
    return host.reachable and host.attached and not host.problem


def _about_to_serve(node: Node, room: Room | None, world: World) -> bool:
    """It has only just joined or returned, or the master has restarted and is yet to hear it."""
    if (
        node.state is not State.ACTIVE
        or node.notice
        or node.admin_fence
        or (room and not room.idle)
    ):
        return False
    return world.now < (node.silence.since if node.silence else node.since) + ARRIVAL_SECONDS


def _retiring_for_idleness(node: Node) -> bool:
    """It can still be called back, which is quicker than a launch."""
    leaving = node.state in (State.DRAINING, State.TERMINATING) and not node.termination
    return bool(leaving and node.order and node.order.cause is Cause.IDLE and not node.notice)


def _is_typical(node: Node, supply: Supply, world: World) -> bool:
    """Not, for one, from before the group was given a larger instance type."""
    instance, shape = world.cloud.instances.get(node.instance_id or ""), world.shapes[supply.pool]
    return instance is None or (
        (instance.vcpus or shape.vcpus) >= shape.vcpus
        and (instance.memory or shape.memory) >= shape.memory
        and (instance.memory is None or instance.gpus >= shape.gpus)
    )


def _idle(node: Node, room: Room, supply: Supply | None) -> Bin:
    """An idle node is credited with all that its pool promises, even if it has less.

    A job that the promise fits is then seen to wait beside it. Going by the node alone, we would
    launch one disappointment after another.
    """
    free, memory = room.free, room.memory
    if supply:
        free = Resources(*map(max, free, supply.shape))
        memory = max(memory, supply.shape.memory)
    return Bin(Kind.IDLE, *free, memory, room.labels, node.pool, node.id)
