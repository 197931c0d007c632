"""Adds nodes to Slurm, and deletes them."""

import ipaddress
import time
from collections.abc import Collection, Sequence

from schedulers.model import ChangeResult, NewHost, QueueState
from schedulers.runner import CommandResult, error_for, validated_hosts
from schedulers.slurm.client import SlurmClient
from schedulers.slurm.snapshot import (
    NODE_QUEUE,
    OUR_PREFIX,
    PLACEHOLDER_REASON,
    TEMPORARY_NODE_PREFIX,
    SlurmSnapshot,
)

# slurmctld pings a resumed node within about a second.
REGISTER_TIMEOUT_SECONDS = 4


def add(client: SlurmClient, hosts: Sequence[NewHost]) -> ChangeResult:
    """Resume the nodes that slurm.conf defines, and make dynamic nodes register again."""
    state = client.read()
    listed = [host for host in hosts if host.name in state.hosts]
    changeable = {
        h.name for h in listed if state.hosts[h.name].queues[NODE_QUEUE] is not QueueState.THEIRS
    }
    # A dynamic node's record keeps the CPUs and memory of the first machine that registered it, so
    # the record must be deleted when a new machine reuses the name.
    stale = {
        host.name for host in listed if host.replaces_record and state.deletable(host.name)
    } & changeable
    replies = client.set_nodes(stale, "State=DRAIN", f"Reason={OUR_PREFIX}new instance")
    if stale:
        state = client.read()
        to_delete = [name for name in stale if state.deletable(name) and state.hosts[name].fenced]
        replies += client.on_nodes("delete", to_delete)
        state = client.read()
    to_resume = [name for name in changeable & state.hosts.keys() if _out_of_service(state, name)]
    replies += client.set_nodes(to_resume, "State=RESUME")
    unregistered = [host for host in hosts if host not in listed and host.address]
    replies += _request_registration(client, unregistered)
    state = client.read()
    addresses = {node.address for node in state.snapshot.hosts.values()}
    failed = [name for name in to_resume if _out_of_service(state, name)]
    failures = {name: error_for(replies, name) for name in failed}
    for host in unregistered:
        if host.address not in addresses:
            failures[host.name] = (
                "its slurmd did not register; check that slurmd runs with -Z,"
                " and check MaxNodeCount in slurm.conf"
            )
    return ChangeResult(state.snapshot, failures)


def purge(client: SlurmClient, hosts: Collection[str]) -> ChangeResult:
    names = validated_hosts(hosts)
    state = client.recent()
    present = [state.hosts[name] for name in names if name in state.hosts]
    ready = [host.name for host in present if host.empty and host.fenced]
    dynamic = [name for name in ready if state.deletable(name)]
    # After a reconfigure, 22.05 can leave an empty node ALLOCATED, and then refuses to delete it.
    down = [name for name in ready if name not in dynamic or state.has(name, "ALLOCATED")]
    replies = client.set_nodes(down, "State=DOWN", f"Reason={PLACEHOLDER_REASON}")
    replies += client.on_nodes("delete", {*dynamic, *state.leftovers})
    state = client.recent()
    left = [name for name in names if name in state.hosts and not state.hosts[name].placeholder]
    busy = "it must be fenced and empty first"
    failures = {name: error_for(replies, name) if name in ready else busy for name in left}
    return ChangeResult(state.snapshot, failures)


def _out_of_service(state: SlurmSnapshot, name: str) -> bool:
    return state.has(name, "DOWN") or state.has(name, "DRAIN")


def _temporary_nodes(state: SlurmSnapshot) -> list[str]:
    return [n for n in state.nodes if n.startswith(TEMPORARY_NODE_PREFIX) and state.deletable(n)]


def _request_registration(client: SlurmClient, hosts: Sequence[NewHost]) -> list[CommandResult]:
    """Make running slurmd daemons register again, which they do only when slurmctld asks.

    slurmctld asks only the nodes that it knows, so this briefly creates a drained temporary node at
    each address. slurmd then registers under its own name, with its real CPUs, memory and features.
    """
    if not hosts:
        return []
    addresses = [str(ipaddress.ip_address(host.address or "")) for host in hosts]
    names = [TEMPORARY_NODE_PREFIX + address.replace(".", "-") for address in addresses]
    nodes = f"NodeName={','.join(names)}"
    replies = [client.scontrol("create", nodes, f"NodeAddr={','.join(addresses)}", "State=FUTURE")]
    replies += client.set_nodes(names, "State=RESUME")
    replies += client.set_nodes(names, "State=DRAIN", f"Reason={OUR_PREFIX}temporary")
    deadline = time.monotonic() + REGISTER_TIMEOUT_SECONDS
    while True:
        state = client.read()
        registered = {host.address for host in state.snapshot.hosts.values()}
        if registered.issuperset(addresses) or time.monotonic() > deadline:
            return replies + client.on_nodes("delete", _temporary_nodes(state))
        time.sleep(0.3)
