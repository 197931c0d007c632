"""Times the silence of nodes, and tells a fault of the network or the head from their own."""

from collections.abc import Sequence

from sqswatcher.rules.node import Node, Silence
from sqswatcher.rules.world import World

# More silent nodes than both of these are a mass failure.
MASS_FAILURE_SHARE = 0.2
MASS_FAILURE_NODES = 2


def too_many(silent: int, fleet: int) -> bool:
    return silent > max(MASS_FAILURE_NODES, MASS_FAILURE_SHARE * fleet)


def silences(
    fleet: Sequence[Node], world: World, dead_after: float, *, restart: bool
) -> dict[int, Silence]:
    """By id, for those of the nodes that the scheduler cannot reach.

    A node stays part of a mass failure until it is heard again, however the fleet changes. The
    exception is a short one, such as a restart of the master: once enough of the others are back,
    the last ones are judged singly, and get their full time.
    """
    now, hosts = world.now, world.scheduler.hosts
    silent = [node for node in fleet if not hosts[node.label].reachable]
    widespread = too_many(len(silent), len(fleet))
    recovering = any(n.silence and n.silence.widespread and hosts[n.label].reachable for n in fleet)
    found = {}
    for node in silent:
        old = node.silence or Silence(now)
        since = now if restart else old.since
        began = (old.widespread_since or old.since) if old.widespread else now
        if not widespread and not old.widespread:
            found[node.id] = Silence(since)
        elif not widespread and recovering and now < began + dead_after:
            found[node.id] = Silence(now)
        else:
            found[node.id] = Silence(since, widespread=True, widespread_since=began)
    return found
