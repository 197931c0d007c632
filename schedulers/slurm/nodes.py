"""Brings nodes into Slurm, and takes them out."""

import ipaddress
import threading
import time
from collections.abc import Collection, Sequence

from schedulers.model import ChangeResult, NewHost, QueueState
from schedulers.runner import CommandResult, error_for, validated_hosts
from schedulers.slurm.client import SlurmClient
from schedulers.slurm.snapshot import (
    NODE_QUEUE,
    OUR_PREFIX,
    PLACEHOLDER_REASON,
    STAND_IN_PREFIX,
    SlurmSnapshot,
)

# slurmctld calls a resumed node within a second or so.
CALL_SECONDS = 4


def add(client: SlurmClient, hosts: Sequence[NewHost]) -> ChangeResult:
    """Resume the nodes that slurm.conf defines, and have the dynamic ones register afresh."""
    state = client.read()
    listed = [host for host in hosts if host.name in state.hosts]
    ours = {
        h.name for h in listed if state.hosts[h.name].queues[NODE_QUEUE] is not QueueState.THEIRS
    }
    # A dynamic node's record keeps its first machine's CPUs and memory for as long as it lasts.
    stale = {host.name for host in listed if host.reused and state.deletable(host.name)} & ours
    replies = client.set_nodes(stale, "State=DRAIN", f"Reason={OUR_PREFIX}new instance")
    if stale:
        state = client.read()
        doomed = [name for name in stale if state.deletable(name) and state.hosts[name].fenced]
        replies += client.on_nodes("delete", doomed)
        state = client.read()
    out = [name for name in ours & state.hosts.keys() if _out_of_service(state, name)]
    replies += client.set_nodes(out, "State=RESUME")
    unheard = [host for host in hosts if host not in listed and host.address]
    replies += _call(client, unheard)
    state = client.read()
    addresses = {node.address for node in state.snapshot.hosts.values()}
    failed = [name for name in out if _out_of_service(state, name)]
    failures = {name: error_for(replies, name) for name in failed}
    for host in unheard:
        if host.address not in addresses:
            failures[host.name] = "its slurmd did not register; check -Z, and MaxNodeCount"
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
    busy = "it is not fenced and empty"
    failures = {name: error_for(replies, name) if name in ready else busy for name in left}
    return ChangeResult(state.snapshot, failures)


def _out_of_service(state: SlurmSnapshot, name: str) -> bool:
    return state.has(name, "DOWN") or state.has(name, "DRAIN")


def _stand_ins(state: SlurmSnapshot) -> list[str]:
    return [n for n in state.nodes if n.startswith(STAND_IN_PREFIX) and state.deletable(n)]


def _call(client: SlurmClient, hosts: Sequence[NewHost]) -> list[CommandResult]:
    """Make running slurmds register again, which they do only when slurmctld asks them.

    It asks only nodes that it knows, so each gets a drained stand-in at its address for a moment.
    The slurmd answers under its own name, with its true CPUs, memory and features.
    """
    if not hosts:
        return []
    addresses = [str(ipaddress.ip_address(host.address or "")) for host in hosts]
    names = [STAND_IN_PREFIX + address.replace(".", "-") for address in addresses]
    nodes = f"NodeName={','.join(names)}"
    replies = [client.scontrol("create", nodes, f"NodeAddr={','.join(addresses)}", "State=FUTURE")]
    replies += client.set_nodes(names, "State=RESUME")
    replies += client.set_nodes(names, "State=DRAIN", f"Reason={OUR_PREFIX}temporary")
    deadline = time.monotonic() + CALL_SECONDS
    while True:
        state = client.read()
        heard = {host.address for host in state.snapshot.hosts.values()}
        if heard.issuperset(addresses) or time.monotonic() > deadline:
            return replies + client.on_nodes("delete", _stand_ins(state))
        threading.Event().wait(0.3)
