"""Sets and releases holds, which keep nodes from being retired."""

from collections.abc import Sequence
from functools import partial

from nodecore.text import printable
from sqswatcher.api.cluster import Cluster
from sqswatcher.api.node_changes import ChangedNodes, change_nodes
from sqswatcher.rules import operator


def hold(
    cluster: Cluster, hosts: Sequence[str], *, seconds: float | None, why: str | None
) -> ChangedNodes:
    change = partial(operator.hold, seconds=seconds, why=why and printable(why))
    return change_nodes(cluster, hosts, change)


def release(cluster: Cluster, hosts: Sequence[str]) -> ChangedNodes:
    return change_nodes(cluster, hosts, operator.release)
