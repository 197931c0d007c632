"""The rules for a node that is active."""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.model import Host, NewHost
from sqswatcher.model.drain import DrainCause
from sqswatcher.model.node import Action, Node, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import (
    Decision,
    start_drain,
    undo_fence_and_detach,
    wait,
)
from sqswatcher.rules.lifecycle import booting, idle, remote_tasks, unreachable
from sqswatcher.rules.safety import check_terminate_backoff

# The scheduler may show a job for this long after the watcher has seen it end.
LAG_SECONDS = 5


def active(node: Node, context: Context) -> Decision:
    host = context.host(node)
    if decision := undo_fence_and_detach(node, host):
        return decision
    if host is None and context.observed.capabilities.registers_itself:
        text = "the scheduler no longer lists it; restart the scheduler's daemon on the node"
        lost = Reason(ReasonCode.UNREGISTERED, text, Severity.ALERT)
        return booting.request_reregistration(node, context) or wait(node, lost)
    if host is None:
        return booting.add(node, context)
    if node.unreachable:
        return unreachable.drain_when_overdue(node, context)
    if host.open_queues and not host.attached:
        # Its queues are open, so no administrator took it out of service. The scheduler did,
        # while it could not reach the host.
        reason = Reason(
            ReasonCode.RESUMING, f"reachable again; returning it to service ({host.note})"
        )
        return Decision(
            replace(node, reason=reason), Action.ADD, addition=NewHost(host.name, node.pool or "")
        )
    decision = _retire_if_idle(node, host, context)
    if decision.node.state is not NodeState.ACTIVE:
        return decision
    member = context.observed.cloud.members[node.instance_id or ""]
    decision = remote_tasks.baseline_ssh_probe(decision, context)
    if decision.action is None and member.in_service and not member.protected:
        return replace(decision, action=Action.PROTECT)
    return decision


def _retire_if_idle(node: Node, host: Host, context: Context) -> Decision:
    reason = idle.not_idle_reason(node, host, context)
    kept_for_job = reason is not None and reason.code is ReasonCode.NEEDED
    if kept_for_job != node.kept_for_job:
        node = replace(node, kept_for_job=kept_for_job)
    if reason:
        heartbeat = context.stored.heartbeats.get(node.instance_id or "")
        if (
            host.jobs
            and heartbeat
            and not heartbeat.jobs
            and context.now < heartbeat.active_at + LAG_SECONDS
        ):
            return wait(node, reason, 1)
        until = node.hold and node.hold.until
        return wait(node, reason, until - context.now if until else None)
    check = check_terminate_backoff(node, context)
    if not check.allowed:
        return check.decision
    seconds, limit = idle.idle_seconds(node, context), context.pool(node).idle_time
    text = f"idle for {format_duration(seconds)}"
    if limit is None:
        text += "; its pool never retires nodes"
        return wait(node, Reason(ReasonCode.IDLE, text, Severity.TRANSIENT))
    if seconds < limit:
        text += f"; may be retired in {format_duration(limit - seconds)}"
        return wait(node, Reason(ReasonCode.IDLE, text, Severity.TRANSIENT), limit - seconds)
    if not context.capacity.try_reserve_removal(node):
        text += f"; kept for the group's MinSize of {context.capacity.minimum(node)}"
        return wait(node, Reason(ReasonCode.MIN_SIZE, text, Severity.TRANSIENT))
    return start_drain(node, host, DrainCause.IDLE, Reason(ReasonCode.IDLE_LIMIT, text), context)
