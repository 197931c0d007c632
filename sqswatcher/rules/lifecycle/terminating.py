"""The rules for a node that is fenced and empty: check again, detach, and terminate."""

from dataclasses import replace

from schedulers.model import Host
from sqswatcher.model.node import Action, DrainCause, Node, NodeState, TerminateCall
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.rules.action_results import refused
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, poll, wait
from sqswatcher.rules.lifecycle import drain_plan, idle, remote_tasks, unreachable
from sqswatcher.rules.lifecycle.drain_plan import DrainPlan
from sqswatcher.rules.lifecycle.draining import depends_on_node_being_lost
from sqswatcher.rules.scaling.scale_in import OUTCOME_KNOWN_SECONDS, terminate_outcome_unknown
from sqswatcher.rules.sync import interruptions

_HOOK_COMPLETED = Reason("hook_completed", "it is ready to go; completing its lifecycle hook")


def terminating(node: Node, context: Context) -> Decision:
    host, hooked = context.host(node), interruptions.held_by_our_hook(node, context.observed)
    if node.terminate_call and (
        decision := _await_reply(node, node.terminate_call, context, hooked=hooked)
    ):
        return decision
    if decision := drain_plan.check_cancel_drain(node, host, context):
        return decision
    drain = drain_plan.plan_drain(node, context)
    if decision := check_safe_to_terminate(node, host, drain, context):
        return decision
    # A host that still has jobs is not detached: that could requeue them while they yet run.
    if host and host.empty and (host.attached or not node.detached):
        return Decision(node, Action.DETACH)
    failed_boot = node.drain_request and node.drain_request.cause is DrainCause.BOOT_TIMEOUT
    if failed_boot and (decision := remote_tasks.save_console(node, context)):
        return decision
    if not (host and host.jobs) and (decision := _await_before_terminate(node, drain, context)):
        return decision
    if hooked:
        return replace(poll(node, _HOOK_COMPLETED, context.now), action=Action.COMPLETE_HOOK)
    if drain.left_to_aws:
        return poll(node, Reason("awaiting_end", "waiting for AWS to end it"), context.now)
    if failed_boot and _would_relaunch(node, context):
        text = "waiting for its group's launches to stop, or it would only be replaced"
        return poll(node, Reason("awaiting_breaker", text), context.now)
    if not context.capacity.may_call(node):
        reason = Reason("queued", "waiting for earlier terminate calls", Severity.TRANSIENT)
        return wait(node, reason, 2)
    call = TerminateCall(context.now, decrement=context.capacity.reserve_terminate_call(node))
    capacity = "lowering" if call.decrement else "keeping"
    reason = Reason("terminating", f"asking AWS to terminate it, {capacity} the desired capacity")
    return Decision(replace(node, terminate_call=call, reason=reason), Action.TERMINATE)


def _would_relaunch(node: Node, context: Context) -> bool:
    record = context.stored.pools.get(node.pool or "")
    tripped = record and record.breaker and context.now < record.breaker.trial_at
    launching = not context.observed.cloud.groups[node.pool or ""].launch_suspended
    return bool(tripped and launching and context.capacity.would_be_replaced(node))


def _await_reply(
    node: Node, call: TerminateCall, context: Context, *, hooked: bool
) -> Decision | None:
    """None if the call is known to have done nothing."""
    host = context.host(node)
    if hooked and host and host.open_queues:
        return None  # someone has put it back in service, and the hook lets us drain it again
    if hooked:
        node = replace(node, terminate_call=replace(call, accepted=True))
        # A node that was cut off may have come back since the call, with its jobs.
        if host and (
            decision := check_safe_to_terminate(
                node, host, drain_plan.plan_drain(node, context), context
            )
        ):
            return decision
        return replace(poll(node, _HOOK_COMPLETED, context.now), action=Action.COMPLETE_HOOK)
    if call.accepted:
        if context.now > call.asked_at + max(60, context.settings.cluster.dead_after):
            cause = "it accepted the call, but the instance runs on"
            return Decision(refused(node, cause, context.now))
        return poll(node, Reason("terminate_accepted", "AWS is terminating it"), context.now)
    if terminate_outcome_unknown(node, context.observed):
        return wait(
            node, node.reason, max(0.1, min(2, call.asked_at + OUTCOME_KNOWN_SECONDS - context.now))
        )
    return None


def check_safe_to_terminate(
    node: Node, host: Host | None, drain: DrainPlan, context: Context
) -> Decision | None:
    """Go back to draining, unless the latest read still permits the end."""
    reason = Reason("not_empty", "it is no longer fenced and empty")
    if not drain.terminate:
        reason = drain.parked
    elif host is None:
        if drain_plan.may_terminate_without_host(node, context):
            return None
    elif host.fenced and depends_on_node_being_lost(node, host, drain, context):
        decision = unreachable.check_node_lost(node, host, context)
        if decision is None or decision.node.reason.code == "awaiting_witnesses" or decision.action:
            return decision
        reason = decision.node.reason
    elif host.fenced and drain.forced and host.jobs:
        probe_result = context.observed.probe_results.get(host.name)
        if probe_result is None:
            return Decision(node, Action.PROBE)
        if not host.reachable or probe_result is not ProbeResult.OPEN:
            return None
        reason = Reason("answers", "it answers after all, so its jobs can be moved first")
    elif host.fenced and (host.empty or drain.forced):
        return None
    node = replace(node, detached=False, terminate_call=None)
    return Decision(node.transition(NodeState.DRAINING, reason, context.now))


def _await_before_terminate(node: Node, drain: DrainPlan, context: Context) -> Decision | None:
    host = context.host(node)
    may_keep = bool(host and host.reachable) and not (drain.forced or drain.left_to_aws)
    if decision := remote_tasks.run_before_terminate(node, context, may_keep=may_keep):
        return decision
    heartbeat = idle.current_heartbeat(node, context)
    if heartbeat and heartbeat.logins and drain.yields_to_logins:
        text = "waiting to see whether the session there is ours"
        return wait(node, Reason("awaiting_logout", text, Severity.TRANSIENT), 1)
    return None
