"""Times unreachable nodes, and tells a network or head failure from failures of single nodes."""

from collections.abc import Sequence

from sqswatcher.model.node import Node, Unreachable
from sqswatcher.model.observation import Observation

# It is a mass failure when the number of unreachable nodes exceeds both of these limits.
MASS_FAILURE_SHARE = 0.2
MASS_FAILURE_NODES = 2


def too_many(unreachable: int, fleet: int) -> bool:
    return unreachable > max(MASS_FAILURE_NODES, MASS_FAILURE_SHARE * fleet)


def time_unreachable_nodes(
    fleet: Sequence[Node], observed: Observation, dead_after: float, *, restart: bool
) -> dict[int, Unreachable]:
    """Return a record for each node that the scheduler cannot reach, by node id.

    A node stays part of a mass failure until it is reachable again, however the fleet changes. The
    exception is a short outage, such as a restart of the master: once enough nodes are back, the
    rest are judged individually, and each gets a full dead_after.
    """
    now, hosts = observed.now, observed.scheduler.hosts
    unreachable = [node for node in fleet if not hosts[node.label].reachable]
    mass_failure = too_many(len(unreachable), len(fleet))
    recovering = any(
        n.unreachable and n.unreachable.mass_failure and hosts[n.label].reachable for n in fleet
    )
    found = {}
    for node in unreachable:
        old = node.unreachable or Unreachable(now)
        since = now if restart else old.since
        began = (old.mass_failure_since or old.since) if old.mass_failure else now
        if not mass_failure and not old.mass_failure:
            found[node.id] = Unreachable(since, alert=old.alert)
        elif not mass_failure and recovering and now < began + dead_after:
            found[node.id] = Unreachable(now)
        else:
            found[node.id] = Unreachable(
                since, mass_failure=True, mass_failure_since=began, alert=old.alert
            )
    return found
