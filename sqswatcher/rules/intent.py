"""What is wanted of a draining node, given its order and AWS's notice; and whether it still is."""

from dataclasses import dataclass, replace

from schedulers.values import Host
from sqswatcher.rules import idleness, visits
from sqswatcher.rules.node import NOTICE_TEXTS, Cause, Node, Reason, Step, Tone
from sqswatcher.rules.verdict import Case, Verdict, wait

# A short gap in our reading of the queue is waited out, rather than undoing a retirement.
INTAKE_PATIENCE_SECONDS = 60

_PARKED = Reason("drained", "fenced and empty; `nodectl undrain` returns it to service")


@dataclass(frozen=True)
class Intent:
    terminate: bool
    evict_at: float | None
    forced: bool
    """The time for its jobs is up."""
    left_to_aws: bool
    """AWS will end it, so there is no terminate call to make."""
    for_silence: bool
    """It is to go only because the scheduler cannot reach it."""
    yields_to_logins: bool
    doubted: bool
    preamble: str
    parked: Reason = _PARKED
    """Why it stays once it is empty, if it does."""


def of(node: Node, case: Case) -> Intent:
    order, notice, pressing = node.order, node.notice, node.pressing
    evict_at = pressing.evict_at if pressing else None
    ordered = bool(order and order.terminate)
    warned = bool(notice and notice.terminate)
    doomed = node.hooked_at is not None or bool(warned and notice and notice.cause is Cause.SPOT)
    aim = Intent(
        terminate=ordered or warned,
        evict_at=evict_at,
        forced=evict_at is not None and case.now >= evict_at,
        left_to_aws=node.hooked_at is not None or (doomed and not ordered),
        for_silence=bool(order and order.cause is Cause.UNREACHABLE) and not doomed,
        yields_to_logins=not doomed and (not order or order.cause is Cause.IDLE),
        doubted=bool(notice and notice.doubt) and not order,
        preamble=f"{NOTICE_TEXTS[notice.cause]}; " if notice else "",
    )
    if notice is None or ordered or doomed:
        return aim
    if order:
        return replace(aim, terminate=False)  # an operator has parked it
    if notice.doubt:
        text = f"only fenced, on a {notice.cause} notice that may be forged: {notice.doubt}"
        return replace(aim, parked=Reason("notice_unverified", text, Tone.ALERT))
    if objection := _objection(node, case):
        parked = replace(objection, text=f"{aim.preamble}fenced, and kept: {objection.text}")
        return replace(aim, terminate=False, parked=parked)
    return aim


def _objection(node: Node, case: Case) -> Reason | None:
    """Why not to terminate a node that AWS only advises leaving."""
    if node.refusal and case.now < node.refusal.retry_at:
        text = f"AWS refused to terminate it: {node.refusal.cause}"
        return Reason("terminate_refused", text, Tone.ALERT)
    return _unless_our_login(idleness.claim(node, case), node, case)


def reconsider(node: Node, host: Host | None, case: Case) -> Verdict | None:
    """A verdict, if the node should stay after all or it is too soon to tell."""
    if _hostless(node, case) and node.label not in case.world.answers:
        return Verdict(node, Step.PROBE)
    reprieve = _reprieve(node, host, case)
    if reprieve is None:
        return None
    if node.notice:
        return Verdict(replace(node, order=None, termination=None))
    if reprieve.code == "intake_behind" and case.now < node.since + INTAKE_PATIENCE_SECONDS:
        return wait(node, reprieve, 2)
    reason = Reason("reprieved", f"not retired after all: {reprieve.text}")
    return Verdict(node.back_in_service(reason, case.now))


def may_go_unseen(node: Node, case: Case) -> bool:
    """Whether to terminate a node that has no host, and so cannot be shown fenced and empty."""
    answer = case.world.answers.get(node.label)
    no_daemon = node.address and answer and answer.no_daemon
    overlooked = node.id in case.census.ambiguous or case.unidentified_host(node)
    return bool(_hostless(node, case) and no_daemon and not overlooked) or of(node, case).forced


def _hostless(node: Node, case: Case) -> bool:
    """It never came up, and so has no host to fence."""
    if case.host(node):
        return False
    if not case.world.traits.registers_itself:
        return not node.joined and node.notice is not None
    return not node.joined or bool(node.order and node.order.cause is Cause.BOOT_TIMEOUT)


def _reprieve(node: Node, host: Host | None, case: Case) -> Reason | None:
    """Why a node that no operator took out of service should go back into it."""
    if node.order is None:
        return None if node.notice else _because("AWS's notice was withdrawn, or has lapsed")
    cause = node.order.cause
    if cause is Cause.OPERATOR:
        return None
    if cause is Cause.AWS:
        settled = node.notice or case.now > node.since + case.settings.cluster.dead_after
        return _because("AWS is no longer ending it") if settled else None
    if cause is Cause.BOOT_TIMEOUT and idleness.in_use_unheard(node, case):
        return _because("someone wants it")
    if host is None:
        return None if may_go_unseen(node, case) else _because("nothing shows that it is empty")
    if cause is Cause.UNREACHABLE:
        return _because("the scheduler hears from it again") if host.reachable else None
    if cause is Cause.BOOT_TIMEOUT:
        wanted = host.reachable or not host.empty
        return _because("it came into use at the last moment") if wanted else None
    # Our own detach must not be taken for an administrator's.
    obstacle = idleness.obstacle(node, replace(host, attached=True), case)
    if obstacle := _unless_our_login(obstacle, node, case):
        return obstacle
    if case.capacity.would_be_replaced(node):
        return _because("the group is down to its MinSize")
    return None


def _unless_our_login(obstacle: Reason | None, node: Node, case: Case) -> Reason | None:
    ours = obstacle and obstacle.code == "logged_in" and visits.may_be_our_login(node, case)
    return None if ours else obstacle


def _because(text: str) -> Reason:
    return Reason("reprieved", text)
