"""What is wanted of a draining node, given its order and AWS's notice; and whether it still is."""

from dataclasses import dataclass, replace

from schedulers.model import Host
from sqswatcher.model.node import NOTICE_TEXTS, Action, DrainCause, Node
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, wait
from sqswatcher.rules.lifecycle import idle, remote_tasks

# A short gap in our reading of the queue is waited out, rather than undoing a retirement.
INTAKE_TIMEOUT_SECONDS = 60

_PARKED = Reason("drained", "fenced and empty; `nodectl undrain` returns it to service")


@dataclass(frozen=True)
class DrainPlan:
    terminate: bool
    evict_at: float | None
    forced: bool
    """The time for its jobs is up."""
    left_to_aws: bool
    """AWS will end it, so there is no terminate call to make."""
    for_silence: bool
    """It is to go only because the scheduler cannot reach it."""
    yields_to_logins: bool
    untrusted: bool
    preamble: str
    parked: Reason = _PARKED
    """Why it stays once it is empty, if it does."""


def plan_drain(node: Node, context: Context) -> DrainPlan:
    request, notice, pressing = node.drain_request, node.interruption, node.earliest_drain
    evict_at = pressing.evict_at if pressing else None
    ordered = bool(request and request.terminate)
    warned = bool(notice and notice.terminate)
    doomed = node.hooked_at is not None or bool(
        warned and notice and notice.cause is DrainCause.SPOT
    )
    drain = DrainPlan(
        terminate=ordered or warned,
        evict_at=evict_at,
        forced=evict_at is not None and context.now >= evict_at,
        left_to_aws=node.hooked_at is not None or (doomed and not ordered),
        for_silence=bool(request and request.cause is DrainCause.UNREACHABLE) and not doomed,
        yields_to_logins=not doomed and (not request or request.cause is DrainCause.IDLE),
        untrusted=bool(notice and notice.untrusted_because) and not request,
        preamble=f"{NOTICE_TEXTS[notice.cause]}; " if notice else "",
    )
    if notice is None or ordered or doomed:
        return drain
    if request:
        return replace(drain, terminate=False)  # an operator has parked it
    if why := notice.untrusted_because:
        text = f"only fenced, on a {notice.cause} notice that may be forged: {why}"
        return replace(drain, parked=Reason("notice_unverified", text, Severity.ALERT))
    if objection := _reason_to_keep(node, context):
        parked = replace(objection, text=f"{drain.preamble}fenced, and kept: {objection.text}")
        return replace(drain, terminate=False, parked=parked)
    return drain


def _reason_to_keep(node: Node, context: Context) -> Reason | None:
    """Why not to terminate a node that AWS only advises leaving."""
    if node.terminate_refusal and context.now < node.terminate_refusal.retry_at:
        text = f"AWS refused to terminate it: {node.terminate_refusal.cause}"
        return Reason("terminate_refused", text, Severity.ALERT)
    return _ignoring_our_login(idle.in_use_reason(node, context), node, context)


def check_cancel_drain(node: Node, host: Host | None, context: Context) -> Decision | None:
    """A verdict, if the node should stay after all or it is too soon to tell."""
    if _never_joined(node, context) and node.label not in context.observed.probe_results:
        return Decision(node, Action.PROBE)
    reprieve = _cancel_reason(node, host, context)
    if reprieve is None:
        return None
    if node.interruption:
        return Decision(replace(node, drain_request=None, terminate_call=None))
    if reprieve.code == "intake_behind" and context.now < node.since + INTAKE_TIMEOUT_SECONDS:
        return wait(node, reprieve, 2)
    reason = Reason("reprieved", f"not retired after all: {reprieve.text}")
    return Decision(node.back_in_service(reason, context.now))


def may_terminate_without_host(node: Node, context: Context) -> bool:
    """Whether to terminate a node that has no host, and so cannot be shown fenced and empty."""
    probe_result = context.observed.probe_results.get(node.label)
    no_daemon = node.address and probe_result and probe_result.no_daemon
    overlooked = node.id in context.sync.ambiguous or context.unidentified_host(node)
    return (
        bool(_never_joined(node, context) and no_daemon and not overlooked)
        or plan_drain(node, context).forced
    )


def _never_joined(node: Node, context: Context) -> bool:
    """It never came up, and so has no host to fence."""
    if context.host(node):
        return False
    if not context.observed.capabilities.registers_itself:
        return not node.joined and node.interruption is not None
    return not node.joined or bool(
        node.drain_request and node.drain_request.cause is DrainCause.BOOT_TIMEOUT
    )


def _cancel_reason(node: Node, host: Host | None, context: Context) -> Reason | None:
    """Why a node that no operator took out of service should go back into it."""
    if node.drain_request is None:
        return None if node.interruption else _because("AWS's notice was withdrawn, or has lapsed")
    cause = node.drain_request.cause
    if cause is DrainCause.OPERATOR:
        return None
    if cause is DrainCause.AWS:
        settled = (
            node.interruption or context.now > node.since + context.settings.cluster.dead_after
        )
        return _because("AWS is no longer ending it") if settled else None
    if cause is DrainCause.BOOT_TIMEOUT and idle.in_use_before_joining(node, context):
        return _because("someone wants it")
    if host is None:
        return (
            None
            if may_terminate_without_host(node, context)
            else _because("nothing shows that it is empty")
        )
    if cause is DrainCause.UNREACHABLE:
        return _because("the scheduler hears from it again") if host.reachable else None
    if cause is DrainCause.BOOT_TIMEOUT:
        wanted = host.reachable or not host.empty
        return _because("it came into use at the last moment") if wanted else None
    # Our own detach must not be taken for an administrator's.
    obstacle = idle.not_idle_reason(node, replace(host, attached=True), context)
    if obstacle := _ignoring_our_login(obstacle, node, context):
        return obstacle
    if context.capacity.would_be_replaced(node):
        return _because("the group is down to its MinSize")
    return None


def _ignoring_our_login(obstacle: Reason | None, node: Node, context: Context) -> Reason | None:
    ours = (
        obstacle and obstacle.code == "logged_in" and remote_tasks.may_be_our_login(node, context)
    )
    return None if ours else obstacle


def _because(text: str) -> Reason:
    return Reason("reprieved", text)
