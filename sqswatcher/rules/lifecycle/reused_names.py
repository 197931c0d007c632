"""The rules for a dead node whose name or address has passed to a new instance, its successor."""

from dataclasses import replace

from schedulers.model import EvictionRequest, Host
from sqswatcher.model.cloud import Instance
from sqswatcher.model.node import Action, DeathEvidence, Node, NodeState
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import (
    AWAITING_EVICTIONS,
    Decision,
    describe_work,
    fence,
    poll,
    undo_fence_and_detach,
    wait,
)
from sqswatcher.rules.lifecycle.phantom_jobs import predates_successor


def _holders(node: Node, context: Context) -> list[Instance]:
    """Return the live instances that now have a dead node's name or address."""
    return [
        instance
        for instance in context.sync.instance_index.possible_matches(node.host, node.address)
        if not instance.dead
        and not (
            instance.id == node.instance_id and node.death_evidence is DeathEvidence.TERMINATED
        )
    ]


def address_reused(node: Node, context: Context) -> bool:
    """Whether the machine now at the node's address is known to be a different host."""
    return any(context.host_of_instance.get(each.id) for each in _holders(node, context))


def successor_of(node: Node, context: Context) -> Instance | None:
    successors = [
        instance
        for instance in _holders(node, context)
        if context.host_of_instance.get(instance.id) in (None, node.host)
    ]
    return min(successors, key=lambda instance: instance.launched_at, default=None)


def handle_reused_name(
    node: Node, host: Host | None, successor: Instance, context: Context
) -> Decision:
    """Clear only the dead node's own jobs. Never purge a host that its successor is using."""
    if host and (decision := _clear_phantoms(node, host, successor, context)):
        return decision
    if successor.id in context.observed.cloud.members:
        if host and context.host_of_instance.get(successor.id) != node.host:
            text = f"{successor.id} has its address, and is not yet matched to a host"
            return poll(node, Reason(ReasonCode.NAME_TAKEN, text), context.now)
        reason = Reason(ReasonCode.SUCCEEDED, f"its name now belongs to {successor.id}")
        return undo_fence_and_detach(node, host) or Decision(
            node.transition(NodeState.GONE, reason, context.now)
        )
    if host:
        # The successor is unmanaged, but may be a static host of this scheduler. Fence the host
        # only if no scheduler daemon runs there.
        probe_result = context.observed.probe_results.get(host.name)
        if probe_result is None:
            return Decision(node, Action.PROBE)
        if probe_result.no_daemon and host.open_queues:
            return fence(node, host)
        if probe_result is ProbeResult.OPEN and (decision := undo_fence_and_detach(node, host)):
            return decision
    text = f"unmanaged instance {successor.id} has its name; the host is removed when that ends"
    return wait(node, Reason(ReasonCode.NAME_TAKEN, text))


def _clear_phantoms(
    node: Node, host: Host, successor: Instance, context: Context
) -> Decision | None:
    # Without a record of the earlier instance, an old start time does not prove that a job is dead.
    known = node.instance_id is not None
    phantoms = tuple(
        job for job in host.jobs if known and predates_successor(job, successor, host, context)
    )
    if not phantoms:
        return (
            wait(node, AWAITING_EVICTIONS, 1)
            if node.id in context.stored.unconfirmed_evictions
            else None
        )
    eviction = EvictionRequest(
        host.name, phantoms, host_is_dead=phantoms == host.jobs, jobs_are_dead=True
    )
    if host.open_queues:
        return replace(fence(node, host), eviction=eviction)
    text = f"{successor.id} has its name now; clearing {describe_work(eviction)}"
    return Decision(replace(node, reason=Reason(ReasonCode.PHANTOMS, text)), Action.EVICT, eviction)
