"""Compares the nodes with the scheduler: which host each is, and whether it is idle or fenced."""

from dataclasses import replace

from schedulers.model import Host
from sqswatcher.model.cloud import InstanceState
from sqswatcher.model.hostnames import candidates
from sqswatcher.model.node import (
    LIVE_STATES,
    DeathEvidence,
    Node,
    NodeState,
    UsageCategory,
)
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.sync.state import SyncState


def match_hosts(sync: SyncState) -> None:
    hosts = sync.observed.scheduler.hosts
    live = sync.nodes_in(LIVE_STATES)
    seeking = [node for node in live if node.host not in hosts and node.missing_since is None]
    if not seeking:
        return
    unclaimed = hosts.keys() - {node.host for node in live}
    found = candidates(unclaimed, sync.observed.addresses, sync.instance_index)
    inherited = {node.host for node in sync.nodes.values() if node.state is NodeState.REAPING}
    for node in seeking:
        names = found.get(node.instance_id or "", [])
        if len(names) > 1:
            sync.ambiguous[node.id] = sorted(set(names))
        elif names and names[0] in inherited:
            sync.nodes[node.id] = replace(node, host=names[0], joined=False)
        elif names:
            sync.nodes[node.id] = _adopt(sync, replace(node, host=names[0]))


def _adopt(sync: SyncState, node: Node) -> Node:
    host = sync.observed.scheduler.hosts[node.label]
    if node.state is not NodeState.BOOTING or not (host.attached or host.foreign_fence(())):
        return node
    reason = Reason(ReasonCode.ADOPTED, "the scheduler already has it")
    return replace(node.transition(NodeState.ACTIVE, reason, sync.observed.now), joined=True)


def read_host(sync: SyncState, node: Node) -> Node:
    now = sync.observed.now
    host = sync.observed.scheduler.hosts.get(node.host or "")
    if node.hold and node.hold.until is not None and now >= node.hold.until:
        node = replace(
            node, hold=None, reason=Reason(ReasonCode.HOLD_EXPIRED, "its hold has run out")
        )
    if node.state is NodeState.BOOTING and sync.in_standby(node):
        node = replace(node, since=now)
    elif node.state is NodeState.BOOTING and sync.unobserved_seconds:
        node = replace(node, since=min(now, node.since + sync.unobserved_seconds))
    if host is None or host.read_error:
        return replace(node, idle_since=None)
    heard = host.attached and (host.reachable or host.jobs)
    if node.state is NodeState.BOOTING and node.joined and heard:
        node = node.transition(
            NodeState.ACTIVE, Reason(ReasonCode.JOINED, "the scheduler hears from it"), now
        )
    idle_since = None
    if node.state is NodeState.ACTIVE and host.empty and not sync.in_standby(node):
        idle_since = now if node.idle_since is None or sync.unobserved_seconds else node.idle_since
    fence, admin_fence = _fences(sync, node, host)
    if (idle_since, fence, admin_fence) == (node.idle_since, node.fence, node.admin_fence):
        return node
    return replace(node, idle_since=idle_since, fence=fence, admin_fence=admin_fence)


def _fences(sync: SyncState, node: Node, host: Host) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The closed gates that are ours to open, and those that are an administrator's."""
    ours, theirs = host.our_fence(node.fence), host.foreign_fence(node.fence)
    if node.detach_undo is not None:
        # A detached host may have no gates, but will again if it is restored.
        return node.fence, tuple(sorted({*node.admin_fence, *theirs}))
    instance = sync.observed.cloud.instances.get(node.instance_id or "")
    ended = node.state is NodeState.REAPING and node.death_evidence is not DeathEvidence.PRESUMED
    if ended and (instance is None or instance.state is InstanceState.TERMINATED):
        # A fence on the dead instance dies with it. One set since may be meant for its heir.
        theirs &= frozenset(node.admin_fence)
        ours |= theirs
    return tuple(sorted(ours)), tuple(sorted(theirs))


def read_usage_category(sync: SyncState, node: Node) -> Node:
    host = sync.observed.scheduler.hosts.get(node.host or "")
    heartbeat = sync.stored.heartbeats.get(node.instance_id or "")
    if node.state is not NodeState.ACTIVE:
        activity = (
            UsageCategory.BOOTING if node.state is NodeState.BOOTING else UsageCategory.DRAINING
        )
    elif host is None or host.read_error or not host.reachable:
        activity = UsageCategory.UNOBSERVED
    elif host.jobs:
        activity = UsageCategory.BUSY
    else:
        wanted = node.hold or node.admin_fence or host.reservations
        held = wanted or (heartbeat and (heartbeat.logins or heartbeat.hold))
        activity = UsageCategory.HELD if held else UsageCategory.IDLE
    return node if activity is node.activity else replace(node, activity=activity)
