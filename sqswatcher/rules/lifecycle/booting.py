"""The rules for a node that is booting: add it, start its daemon, and give up in the end."""

from dataclasses import replace

from nodecore.durations import format_duration
from nodecore.settings import PoolSettings
from schedulers.model import Host, NewHost
from sqswatcher.model.cloud import slot_count
from sqswatcher.model.drain import DrainCause
from sqswatcher.model.node import Action, Node
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.model.remote_task import TaskKind, TaskStatus
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import (
    Decision,
    poll,
    start_drain,
    undo_fence_and_detach,
    wait,
)
from sqswatcher.rules.lifecycle import idle, remote_tasks
from sqswatcher.rules.safety import check_terminate_backoff

# By then a node's daemon has usually registered, so one that has not is worth a probe.
REGISTRATION_SECONDS = 60
# The pause before join_command is tried again grows with the node's age, between these.
JOIN_RETRY_SECONDS = (2, 30)

_RUNNING = Reason(ReasonCode.JOIN_COMMAND, "running join_command there")


def booting(node: Node, context: Context) -> Decision:
    host = context.host(node)
    if node.host in context.dead_hosts:
        return add(node, context)  # which waits: any fence there is still its predecessor's
    if decision := undo_fence_and_detach(node, host):
        return decision
    if host is None and context.observed.capabilities.registers_itself:
        if decision := request_reregistration(node, context):
            return decision
    elif host is None or not node.joined or not (host.attached or node.admin_fence):
        return add(node, context)
    decision = _start_daemon(node, context) or _await_daemon(node, context)
    if context.now < node.since + context.pool(node).boot_timeout:
        return decision
    return _give_up(node, host, decision, context)


def join_command(pool: PoolSettings, host: NewHost) -> str:
    """The site's command, told the same figures as the scheduler and the demand rules use."""
    figures = {"SLOTS": host.slots, "MEMORY": host.memory or 0, "GPUS": host.gpus}
    exports = " ".join(f"NODECTL_{name}={int(value)}" for name, value in figures.items())
    return f"export {exports}; {pool.join_command}"


def _start_daemon(node: Node, context: Context) -> Decision | None:
    """Run `join_command` until it succeeds."""
    pool, task = context.pool(node), remote_tasks.latest(node, TaskKind.JOIN, context)
    if not pool.join_command or (task and task.status is TaskStatus.DONE):
        return None
    addition = _describe(node, node.label, context)
    if addition is None or not node.address:
        return wait(node, _slots_unknown(node, context), 2) if addition is None else None
    # While a failure is being retried, that is what there is to tell.
    reason = node.join_failure or _RUNNING
    if task and task.ended_at is None:
        return remote_tasks.await_end(node, task, reason, context)
    if task and task.ended_at is not None:
        reason = Reason(ReasonCode.JOIN_FAILED, f"SSH: {task.detail}")
        if task.status is TaskStatus.LOCAL_ERROR:
            reason = Reason(ReasonCode.SSH_UNUSABLE, reason.text, Severity.ALERT)
        node = replace(node, join_failure=reason)
        shortest, longest = JOIN_RETRY_SECONDS
        pause = min(longest, max(shortest, (context.now - node.since) / 10))
        if context.now < task.ended_at + pause:
            return wait(node, reason, task.ended_at + pause - context.now)
    command = join_command(pool, addition)
    return remote_tasks.begin(node, TaskKind.JOIN, pool.join_timeout, reason, context, command)


def _await_daemon(node: Node, context: Context) -> Decision:
    heartbeat = context.stored.heartbeats.get(node.instance_id or "")
    clues = [heartbeat.start_problem if heartbeat else None, context.observed.head_warning]
    text = "; ".join(filter(None, ["waiting for the scheduler to hear from it", *clues]))
    return poll(node, Reason(ReasonCode.AWAITING_DAEMON, text, Severity.TRANSIENT), context.now)


def _give_up(node: Node, host: Host | None, otherwise: Decision, context: Context) -> Decision:
    limit = format_duration(context.pool(node).boot_timeout)
    text = f"the scheduler has not heard from it in {limit}"
    older_than_ledger = (node.launched_at or 0) < int(context.stored.created_at)
    unaccounted = host is None and not node.address
    if idle.in_use_before_joining(node, context) or older_than_ledger or unaccounted:
        reason = Reason(
            ReasonCode.BOOT_OVERDUE, f"{text}; it may be in use, so it stays", Severity.ALERT
        )
        return replace(otherwise, node=replace(otherwise.node, reason=reason))
    if not idle.intake_current(context):
        reason = Reason(
            ReasonCode.INTAKE_BEHIND, f"{text}; word of a login may be waiting in the queue"
        )
        return replace(otherwise, node=replace(otherwise.node, reason=reason))
    text += f"; its last step: {otherwise.node.reason.text}"
    if idle.current_heartbeat(node, context) is None:
        text += "; no watcher has reported"
    reason = Reason(ReasonCode.BOOT_TIMEOUT, text, Severity.ALERT)
    check = check_terminate_backoff(node, context)
    if not check.allowed:
        return check.decision
    return start_drain(node, host, DrainCause.BOOT_TIMEOUT, reason, context)


def request_reregistration(node: Node, context: Context) -> Decision | None:
    """A daemon registers its host only once, so one that runs unregistered must be asked again."""
    if node.id in context.sync.ambiguous:
        return add(node, context)
    if not node.address or not (node.joined or context.now > node.since + REGISTRATION_SECONDS):
        return None
    probe_result = context.observed.probe_results.get(node.label)
    if probe_result is None:
        return Decision(node, Action.PROBE)
    if probe_result is not ProbeResult.OPEN:
        return None
    reason = Reason(
        ReasonCode.RECALLING, "its daemon runs, but is not registered; asking it to register"
    )
    addition = NewHost(node.label, node.pool or "", address=node.address)
    return Decision(replace(node, reason=reason), Action.ADD, addition=addition)


def add(node: Node, context: Context) -> Decision:
    instance = context.observed.cloud.instances[node.instance_id or ""]
    name = node.host or context.observed.names.get(instance.id)
    if hosts := context.sync.ambiguous.get(node.id):
        text = f"cannot tell whether it is {' or '.join(hosts)}; remove the wrong host or name"
        return wait(node, Reason(ReasonCode.AMBIGUOUS, text, Severity.ALERT))
    if node.host is None and (doubtful := context.unidentified_host(node)):
        text = f"{doubtful} cannot be looked up just now, and might be this instance"
        return _await_name(node, f"{text}; if it is not, list it in static_hosts", context)
    if name is None:
        text = f"{instance.name or instance.address} does not resolve on the head"
        if not instance.address and not instance.name:
            text = "EC2 lists no address for it"
        return _await_name(node, text, context)
    if why := context.sync.protected_host_reason(name, None):
        return wait(
            node, Reason(ReasonCode.STATIC, f"it is not added as {name}: {why}", Severity.ALERT)
        )
    holder = context.dead_hosts.get(name) or context.live_hosts.get(name, node)
    if holder.id != node.id:
        text = f"its name is not yet clear of {holder.instance_id or 'an earlier host'}"
        return poll(node, Reason(ReasonCode.AWAITING_PREDECESSOR, text), context.now)
    addition = _describe(node, name, context)
    if addition is None:
        return wait(node, _slots_unknown(node, context))
    reason = Reason(ReasonCode.ADDING, "adding it to the scheduler")
    return Decision(replace(node, host=name, reason=reason), Action.ADD, addition=addition)


def _await_name(node: Node, why: str, context: Context) -> Decision:
    if context.now > node.since + context.pool(node).boot_timeout:
        return wait(node, Reason(ReasonCode.BOOT_OVERDUE, why, Severity.ALERT))
    return poll(node, Reason(ReasonCode.AWAITING_NAME, why), context.now)


def _describe(node: Node, name: str, context: Context) -> NewHost | None:
    """None if its number of slots is not known."""
    instance, pool = context.observed.cloud.instances[node.instance_id or ""], context.pool(node)
    slots = slot_count(pool.slots, instance.vcpus, instance.cores)
    if slots is None:
        return None
    return NewHost(
        name,
        node.pool or "",
        slots,
        node.address,
        reused=not node.joined,
        memory=instance.memory,
        gpus=instance.gpus,
    )


def _slots_unknown(node: Node, context: Context) -> Reason:
    slots = context.pool(node).slots
    text = f"EC2 does not give its {slots}; set slots to a number in [pool:{node.pool}]"
    return Reason(ReasonCode.SLOTS_UNKNOWN, text, Severity.ALERT)
