"""What an operator's command does to a node's record. The ordinary rules then carry it out."""

from dataclasses import replace

from nodecore.errors import NodectlError
from sqswatcher.rules.node import (
    ADVISORY,
    LIVE,
    NOTICE_TEXTS,
    Cause,
    Hold,
    Node,
    Order,
    Reason,
    State,
)


def drain(node: Node, now: float, by: str, *, terminate: bool, within: float | None) -> Node:
    """`within` is how long its jobs may run on; None is as long as they need."""
    _require_ours(node)
    if node.termination:
        if terminate:
            return node
        raise NodectlError(f"{node.label} is already being terminated")
    order = Order(Cause.OPERATOR, terminate, None if within is None else now + within)
    reason = Reason("drain_ordered", f"drained by {by}{', to be terminated' if terminate else ''}")
    return replace(node.moved(State.DRAINING, reason, now), order=order)


def undrain(node: Node, now: float, by: str) -> Node:
    _require_ours(node)
    if node.termination or (node.order and node.order.cause is Cause.AWS):
        raise NodectlError(f"{node.label} is already being terminated")
    if notice := node.notice:
        if notice.doubt:
            raise NodectlError(f"{node.label} returns by itself when the doubtful notice lapses")
        if notice.cause not in ADVISORY:
            raise NodectlError(f"{node.label} cannot return: {NOTICE_TEXTS[notice.cause]}")
        node = replace(node, notice=None, dismissed=(*node.dismissed, notice.cause))
    elif node.order is None:
        return node
    if node.silence:
        node = replace(node, silence=replace(node.silence, since=now))
    return node.back_in_service(Reason("undrained", f"returned to service by {by}"), now)


def after_restore(node: Node) -> Node:
    """An order in a backup may since have been withdrawn, so only its fence is kept."""
    order = node.order
    if node.state not in LIVE or not order or order.cause is not Cause.OPERATOR:
        return node
    if not order.destructive:
        return node
    reason = Reason("order_reduced", "only drained, since its order came from a backup")
    return replace(node, order=Order(Cause.OPERATOR, terminate=False), reason=reason)


def hold(node: Node, now: float, by: str, *, seconds: float | None, why: str | None) -> Node:
    _require_ours(node)
    if node.termination:
        raise NodectlError(f"{node.label} is already being terminated")
    if node.order and node.order.cause is Cause.OPERATOR and node.order.terminate:
        raise NodectlError(f"{node.label} is ordered to be terminated; undrain it first")
    text = f"by {by}: {why}" if why else f"by {by}"
    until = None if seconds is None else now + seconds
    return replace(node, hold=Hold(text, until), reason=Reason("held", f"held {text}"))


def release(node: Node, now: float, by: str) -> Node:
    _require_ours(node)
    if node.hold is None:
        return node
    return replace(node, hold=None, reason=Reason("hold_released", f"released by {by}"))


def _require_ours(node: Node) -> None:
    if node.state not in LIVE:
        raise NodectlError(f"{node.label} is {node.state}, not a live node: {node.reason.text}")
