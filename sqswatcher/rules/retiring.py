"""The rules for a node on its way out: fence, read again, detach, terminate.

Each verdict rests on a read taken after the previous step, so a job that lands just before the
fence is seen, and a restart at any point carries on from what is really there.
"""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.values import Eviction, Host
from sqswatcher.rules import idleness
from sqswatcher.rules.capacity import SETTLE_SECONDS, in_doubt
from sqswatcher.rules.node import Cause, Node, Order, Reason, State, Step, Termination, Tone
from sqswatcher.rules.results import refused
from sqswatcher.rules.verdict import SETTLING, Case, Verdict, describe_work, fence, poll, wait
from sqswatcher.rules.world import Answer

_UNMATCHED = Reason(
    "unmatched",
    "it is matched to no scheduler host, so nothing shows that it is empty;"
    " --terminate --force overrides this",
    Tone.ALERT,
)


def draining(node: Node, case: Case) -> Verdict:
    """Also the rule for a drained node, which must stay fenced and empty."""
    host, order = case.host(node), _order(node)
    if _never_registered(node, case) and node.label not in case.world.answers:
        return Verdict(node, Step.PROBE)
    if reprieve := _reprieve(node, host, case):
        return Verdict(node.back_in_service(reprieve, case.now))
    if host is None:
        if not _may_go_unseen(node, case):
            return wait(node.moved(State.DRAINING, node.reason, case.now), _UNMATCHED)
    elif host.open_gates:
        return fence(node, host)
    elif not host.empty:
        return _await_jobs(node.moved(State.DRAINING, node.reason, case.now), host, case)
    elif node.id in case.books.unsettled:
        return wait(node, SETTLING, 1)
    elif order.terminate and (verdict := _await_durable_fence(node, case)):
        return verdict
    if order.terminate:
        reason = Reason("empty", "it is fenced and empty")
        return Verdict(node.moved(State.TERMINATING, reason, case.now))
    reason = Reason("drained", "fenced and empty; `nodectl undrain` returns it to service")
    return Verdict(node.moved(State.DRAINED, reason, case.now))


def terminating(node: Node, case: Case) -> Verdict:
    host = case.host(node)
    if node.termination and node.termination.accepted:
        if case.now > node.termination.asked_at + max(60, case.settings.cluster.dead_after):
            return Verdict(
                refused(node, "it accepted the call, but the instance runs on", case.now)
            )
        return poll(node, Reason("terminate_accepted", "AWS is terminating it"), case.now)
    if node.termination and in_doubt(node, case.world):
        left = node.termination.asked_at + SETTLE_SECONDS - case.now
        return wait(node, node.reason, max(0.1, min(2, left)))
    if _never_registered(node, case) and node.label not in case.world.answers:
        return Verdict(node, Step.PROBE)
    if reprieve := _reprieve(node, host, case):
        return Verdict(node.back_in_service(reprieve, case.now))
    clear = host.fenced and (host.empty or _forced(_order(node), case)) if host else False
    if not clear and (host or not _may_go_unseen(node, case)):
        reason = Reason("not_empty", "it is no longer fenced and empty")
        node = replace(node, detached=False, termination=None)
        return Verdict(node.moved(State.DRAINING, reason, case.now))
    # A host that still has jobs is not detached: that could requeue them while they yet run.
    if host and host.empty and (host.attached or not node.detached):
        return Verdict(node, Step.DETACH)
    if not case.capacity.may_call(node):
        reason = Reason("queued", "waiting for earlier terminate calls", Tone.ROUTINE)
        return wait(node, reason, 2)
    call = Termination(case.now, decrement=case.capacity.terminate(node))
    capacity = "lowering" if call.decrement else "keeping"
    reason = Reason("terminating", f"asking AWS to terminate it, {capacity} the desired capacity")
    return Verdict(replace(node, termination=call, reason=reason), Step.TERMINATE)


def _order(node: Node) -> Order:
    if node.order is None:
        raise ValueError(f"{node.label} is {node.state} with no order")
    return node.order


def _forced(order: Order, case: Case) -> bool:
    return order.evict_at is not None and case.now >= order.evict_at


def _never_registered(node: Node, case: Case) -> bool:
    """Where hosts register themselves, one that never came up has no host to fence."""
    unheard = not node.joined or _order(node).cause is Cause.BOOT_TIMEOUT
    return case.world.traits.registers_itself and unheard and case.host(node) is None


def _may_go_unseen(node: Node, case: Case) -> bool:
    """Whether to terminate a node that has no host, and so cannot be shown fenced and empty."""
    order = _order(node)
    no_daemon = node.address and case.world.answers.get(node.label) is Answer.SILENT
    overlooked = node.id in case.census.ambiguous or case.unidentified_host
    certain = _never_registered(node, case) and no_daemon and not overlooked
    return order.terminate and bool(certain or _forced(order, case))


def _await_durable_fence(node: Node, case: Case) -> Verdict | None:
    """Some masters forget their latest changes if they crash. Only a later read is proof."""
    delay = case.world.traits.fence_durable_seconds
    fenced_at = case.now if node.fenced_at is None else node.fenced_at
    if not delay or case.world.scheduler_read_at >= fenced_at + delay:
        return None
    reason = Reason("confirming", "fenced and empty; waiting to read that back", Tone.ROUTINE)
    left = max(0.1, fenced_at + delay - case.now)
    return wait(replace(node, fenced_at=fenced_at), reason, left)


def _reprieve(node: Node, host: Host | None, case: Case) -> Reason | None:
    """Why a node that we, not an operator, chose to take out of service should stay after all."""
    cause = _order(node).cause
    if cause is Cause.OPERATOR:
        return None
    if cause is Cause.AWS:
        settled = case.now > node.since + case.settings.cluster.dead_after
        return Reason("reprieved", "AWS is no longer ending it") if settled else None
    if host is None:
        lost = Reason("reprieved", "not retired after all: nothing shows that it is empty")
        return None if _may_go_unseen(node, case) else lost
    if cause is Cause.BOOT_TIMEOUT:
        wanted = host.reachable or not host.empty or node.hold
        return Reason("reprieved", "it came into use at the last moment") if wanted else None
    # Our own detach must not be taken for an administrator's.
    obstacle = idleness.obstacle(node, replace(host, attached=True), case)
    if obstacle:
        return Reason("reprieved", f"not retired after all: {obstacle.text}")
    if case.capacity.would_be_replaced(node):
        return Reason("reprieved", "not retired after all: the group is down to its MinSize")
    return None


def _await_jobs(node: Node, host: Host, case: Case) -> Verdict:
    order, work = _order(node), describe_work(host)
    reservations = host.reservations if case.world.traits.cancels_reservations else ()
    if not _forced(order, case) or not (host.jobs or reservations):
        text = f"fenced; waiting for {work} to end"
        if order.evict_at is None or _forced(order, case):
            return poll(node, Reason("awaiting_jobs", text), case.now)
        left = order.evict_at - case.now
        return wait(node, Reason("awaiting_jobs", f"{text}, {format_duration(left)} more"), left)
    eviction = Eviction(host.name, host.jobs, reservations)
    answer = case.world.answers.get(host.name)
    if answer is None:
        return Verdict(node, Step.PROBE, eviction)
    if host.reachable and answer is Answer.ANSWERS:
        reason = Reason("evicting", f"evicting {work}, as the operator asked")
        return Verdict(replace(node, reason=reason), Step.EVICT, eviction)
    # A job on a host that is merely cut off runs on, so a requeue now could run it twice at once.
    if order.terminate:
        reason = Reason(
            "unreachable", f"it does not answer, so it is terminated before {work} move"
        )
        return Verdict(node.moved(State.TERMINATING, reason, case.now))
    text = f"it does not answer, so {work} may still run; only --terminate can move them safely"
    return wait(node, Reason("evict_unsafe", text, Tone.ALERT))
