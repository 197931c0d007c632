"""The rules for hosts that are dead, dying or might be. Dead needs evidence."""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.model import EvictionRequest, Host
from sqswatcher.model.cloud import InstanceState
from sqswatcher.model.drain import DrainCause, DrainRequest
from sqswatcher.model.hostnames import matches
from sqswatcher.model.node import Action, DeathEvidence, Node, NodeState
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import (
    AWAITING_EVICTIONS,
    Decision,
    describe_eviction,
    describe_work,
    fence,
    poll,
    undo_fence_and_detach,
    wait,
)
from sqswatcher.rules.lifecycle.reused_names import address_reused, handle_reused_name, successor_of
from sqswatcher.rules.safety import ALLOWED, Blocked, Check


def dying(node: Node, context: Context) -> Decision:
    """AWS is ending it. Fence now, but its jobs may run until EC2 says that it is over."""
    if node.state is not NodeState.TERMINATING:
        request = (
            node.drain_request
            if node.drain_request and node.drain_request.cause is DrainCause.OPERATOR
            else None
        )
        node = node.transition(
            NodeState.DRAINING, Reason(ReasonCode.ENDING, "AWS is ending the instance"), context.now
        )
        node = replace(node, drain_request=request or DrainRequest(DrainCause.AWS, terminate=False))
    elif node.terminate_call:
        node = replace(node, terminate_call=replace(node.terminate_call, accepted=True))
    host = context.host(node)
    if host and host.open_queues:
        return fence(node, host)
    member = context.observed.cloud.members.get(node.instance_id or "")
    if member and member.warm:
        return wait(
            node,
            Reason(ReasonCode.WARM, "it is in the warm pool, and stays fenced until it leaves"),
        )
    return poll(
        node,
        Reason(ReasonCode.AWAITING_END, "waiting for EC2 to say that it has ended"),
        context.now,
    )


def missing(node: Node, context: Context) -> Decision:
    """AWS does not list it as our member. That may be a stale read, so nothing happens at first."""
    host = context.host(node)
    left = (node.missing_since or context.now) + context.settings.cluster.dead_after - context.now
    if node.instance_id in context.observed.cloud.instances:
        disowned = (
            node.pool in context.settings.pools and node.pool not in context.observed.cloud.groups
        )
        if left > 0 or disowned or context.pass_options.reap_only:
            return wait(
                node, Reason(ReasonCode.NOT_MEMBER, "it is in none of our groups; left alone"), left
            )
        reason = Reason(
            ReasonCode.RELEASED, "it runs on outside our groups, so it is no longer ours"
        )
        gone = Decision(node.transition(NodeState.GONE, reason, context.now))
        # An operator's drain stands, though it is now theirs to lift.
        drained = (
            node.drain_request
            and node.drain_request.cause is DrainCause.OPERATOR
            and node.detach_undo is None
        )
        return gone if drained else undo_fence_and_detach(node, host) or gone
    if left > 0 or (host and host.reachable):
        return wait(
            node, Reason(ReasonCode.UNLISTED, "EC2 does not list it; left alone for now"), left
        )
    check = check_machine_down(node, context) if host else ALLOWED
    if not check.allowed:
        return check.decision
    reason = Reason(ReasonCode.INSTANCE_VANISHED, "EC2 has forgotten it, and nothing answers there")
    return Decision(node.mark_dead(DeathEvidence.PRESUMED, reason, context.now))


def suspect(node: Node, context: Context) -> Decision:
    """A host that we never knew. It may be a static host that is switched off."""
    cluster = context.settings.cluster
    instance = context.observed.cloud.instances.get(node.instance_id or "")
    if node.instance_id:
        ending = (
            DeathEvidence.STOPPED
            if instance and instance.state is InstanceState.STOPPED
            else DeathEvidence.TERMINATED
        )
        why = f"EC2 says that {node.instance_id} is {ending}"
    elif context.pass_options.only:
        ending, why = DeathEvidence.PRESUMED, "the operator named it"
    elif matches(node.label, cluster.managed_hosts):
        left = node.since + cluster.dead_after - context.now
        if left > 0:
            text = f"unreachable, and no instance has its name; reaped in {format_duration(left)}"
            return wait(node, Reason(ReasonCode.SUSPECT, text), left)
        ending, why = DeathEvidence.PRESUMED, "it matches managed_hosts"
    else:
        text = "unreachable, and no instance has its name; if it is dead, run: nodectl reap-dead"
        return wait(node, Reason(ReasonCode.SUSPECT, f"{text} {node.host}"))
    check = (check_daemon_port_down if node.instance_id else check_machine_down)(node, context)
    if not check.allowed:
        return check.decision
    reason = Reason(ReasonCode.PRESUMED_DEAD, f"nothing answers there, and {why}")
    return Decision(node.mark_dead(ending, reason, context.now))


def reaping(node: Node, context: Context) -> Decision:
    host = context.host(node)
    if node.host is None:
        reason = Reason(ReasonCode.NEVER_JOINED, "it ended without joining the scheduler")
        return Decision(node.transition(NodeState.GONE, reason, context.now))
    if successor := successor_of(node, context):
        return handle_reused_name(node, host, successor, context)
    if host is None:
        return Decision(node, Action.PURGE)
    eviction = _eviction(host, context)
    if node.death_evidence is DeathEvidence.PRESUMED:
        answers = context.observed.probe_results.get(host.name) is ProbeResult.OPEN
        if answers or _machine_is_up(node, context):
            reason = Reason(ReasonCode.ALIVE, "it answers after all")
            gone = Decision(node.transition(NodeState.GONE, reason, context.now))
            return undo_fence_and_detach(node, host) or gone
        check = check_daemon_port_down(node, context)
        if not check.allowed:
            return check.decision
    if host.open_queues:
        return replace(fence(node, host), eviction=eviction)
    if eviction:
        check = check_jobs_are_dead(node, host, context)
        if not check.allowed:
            return replace(check.decision, eviction=eviction)
        if eviction.reservations and not node.action_failure:  # each job gets an event of its own
            text = describe_eviction(replace(eviction, jobs=()))
            node = replace(node, reason=Reason(ReasonCode.EVICTING, text))
        return Decision(node, Action.EVICT, eviction)
    if node.id in context.stored.unconfirmed_evictions:
        return wait(node, AWAITING_EVICTIONS, 1)
    if host.reservations:
        text = f"it is fenced, and will be removed when {describe_work(host)} no longer names it"
        return wait(node, Reason(ReasonCode.RESERVED, text))
    return Decision(node, Action.PURGE)


def _eviction(host: Host, context: Context) -> EvictionRequest | None:
    reservations = host.reservations if context.observed.capabilities.cancels_reservations else ()
    if not host.jobs and not reservations:
        return None
    return EvictionRequest(host.name, host.jobs, reservations, host_is_dead=True)


def check_daemon_port_down(node: Node, context: Context) -> Check:
    match context.observed.probe_results.get(node.label):
        case None:
            return Blocked(Decision(node, Action.PROBE), still_checking=True)
        case ProbeResult.OPEN:
            text = "the scheduler's daemon answers there, so it is left alone"
            return Blocked(poll(node, Reason(ReasonCode.ANSWERS, text), context.now))
        case ProbeResult.UNKNOWN:
            text = "it cannot be looked up or probed just now, so it is left alone"
            return Blocked(wait(node, Reason(ReasonCode.PROBE_UNKNOWN, text, Severity.ALERT)))
        case ProbeResult.NO_RESPONSE | ProbeResult.REFUSED:
            return ALLOWED


def check_jobs_are_dead(node: Node, host: Host, context: Context) -> Check:
    """A new instance that EC2 does not list yet may already have the name, and be running them."""
    if not host.reachable or address_reused(node, context):
        return ALLOWED
    check = check_daemon_port_down(node, context)
    if not check.allowed:
        return check
    numbers = {job.number for job in host.jobs}
    for key in sorted(context.observed.cloud.unlisted - {node.instance_id}):
        heartbeat = context.stored.heartbeats.get(key)
        if heartbeat and numbers.intersection(heartbeat.job_numbers or ()):
            text = f"{key} may have its name, and be running its jobs"
            return Blocked(poll(node, Reason(ReasonCode.ANSWERS, text), context.now))
    return ALLOWED


def check_machine_down(node: Node, context: Context) -> Check:
    """Where EC2 does not confirm the death, nothing at all may answer at the host's address."""
    if not _machine_is_up(node, context):
        return check_daemon_port_down(node, context)
    host = context.host(node)
    text = "a machine is up there, though the scheduler's daemon is not"
    if host and host.jobs:
        text += f", so {describe_work(host)} may still run. Start the daemon, or stop the machine"
        return Blocked(wait(node, Reason(ReasonCode.MACHINE_ANSWERS, text, Severity.ALERT)))
    text += f"; to remove the host anyway, run: nodectl reap-dead {node.label}"
    return Blocked(poll(node, Reason(ReasonCode.ANSWERS, text), context.now))


def _machine_is_up(node: Node, context: Context) -> bool:
    """A refusal shows a live machine. An operator may still remove a host that has no jobs."""
    host = context.host(node)
    overruled = (
        context.pass_options.only and context.pass_options.reap_only and not (host and host.jobs)
    )
    return context.observed.probe_results.get(node.label) is ProbeResult.REFUSED and not overruled
