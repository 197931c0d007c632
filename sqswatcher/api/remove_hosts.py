"""Removes static hosts from the scheduler. The machines themselves are not touched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodecore.errors import NodectlError
from sqswatcher.api import selection
from sqswatcher.api.cluster import NO_NODES, Cluster
from sqswatcher.model.hostnames import short_name
from sqswatcher.model.node import UNMANAGED_STATES
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.reconcile.observer import scheduler_errors
from sqswatcher.rules.decision import describe_work


@dataclass(frozen=True)
class Removal:
    """The hosts that were not removed, each with the reason."""

    failures: Mapping[str, str]
    busy: Mapping[str, str]
    """Hosts that are fenced but still have jobs or reservations. Repeat the removal later."""


def choose_static_hosts(cluster: Cluster, hosts: Sequence[str]) -> list[str]:
    observed, plan = cluster.preview(NO_NODES)
    nodes, names = list(plan.stored.nodes.values()), []
    for selector in map(selection.parse, hosts):
        found = selector.among(nodes)
        # A host that was added but never came up may be in the ledger and not in the scheduler.
        absent = [name for name in plan.stored.static_hosts if selector.covers(name, None)]
        if not found and not absent:
            raise selector.unknown(nodes)
        for node in found:
            if node.state not in UNMANAGED_STATES:
                raise NodectlError(
                    f"{node.label} is a managed node, not a static host; use `nodectl drain`"
                )
            is_head = not observed.head.isdisjoint({short_name(node.label), node.address})
            if is_head and not selector.exact:
                raise NodectlError(
                    f"{selector.text} matches the head; to remove the head, give its exact name"
                )
        listed = {short_name(node.label) for node in found}
        names += [node.label for node in found] + sorted(set(absent) - listed)
    return list(dict.fromkeys(names))


def remove_hosts(cluster: Cluster, names: Sequence[str]) -> Removal:
    """Fence the hosts, and purge those that are empty."""
    with cluster.ledger.locks.for_pass(), scheduler_errors():
        scheduler, static_hosts = cluster.adapters.scheduler, cluster.ledger.static_hosts
        hosts = scheduler.snapshot().hosts
        open_queues = {name: hosts[name].open_queues for name in names if name in hosts}
        static_hosts.keep(
            {name: {*static_hosts.fence(name), *closing} for name, closing in open_queues.items()}
        )
        fenced = scheduler.fence(open_queues)
        failures, hosts = dict(fenced.failures), fenced.snapshot.hosts
        listed = [hosts[name] for name in names if name in hosts and name not in failures]
        failures |= {host.name: host.read_error for host in listed if host.read_error}
        busy = {
            host.name: f"closed to new jobs, but still has {describe_work(host)};"
            " run this again later, or give --wait"
            for host in listed
            if not host.empty and not host.read_error
        }
        if ready := [host.name for host in listed if host.empty]:
            failures |= scheduler.purge(ready).failures
        done = [name for name in names if name not in failures and name not in busy]
        recorded = cluster.ledger.state.load().static_hosts
        removed = [name for name in done if short_name(name) in recorded]
        static_hosts.forget(removed, Reason(ReasonCode.REMOVED, f"removed by {cluster.operator}"))
    if done or any(open_queues.values()):
        cluster.ledger.locks.request_pass()
    return Removal(failures, busy)
