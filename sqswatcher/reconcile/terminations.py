"""Sends the terminate calls that a pass recorded. No lock is held while waiting for AWS."""

from collections.abc import Sequence
from dataclasses import replace

from nodecore.text import printable
from sqswatcher.aws.autoscaling.actions import CallResult, CallStatus
from sqswatcher.model.node import Action, Node, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.reconcile.reconciler import Reconciler
from sqswatcher.rules import action_results
from sqswatcher.rules.scaling.scale_in import SEND_SECONDS


def send_terminations(reconciler: Reconciler, nodes: Sequence[Node], *, interactive: bool) -> None:
    """Send the calls one at a time, because Auto Scaling throttles them anyway.

    A call that cannot be sent within SEND_SECONDS of being recorded is left for a later pass.
    """
    ledger = reconciler.ledger
    replies: list[tuple[Node, CallResult | None]] = []
    for sent in nodes:
        call, reply = sent.terminate_call, None
        allowed = interactive or not ledger.state.paused()
        if allowed and call and sent.instance_id and ledger.now() < call.asked_at + SEND_SECONDS:
            reply = reconciler.adapters.scaling.terminate(
                sent.instance_id, decrement=call.decrement
            )
        replies.append((sent, reply))
    if not replies:
        return
    with ledger.locks.for_pass():
        stored, now, updated = ledger.state.load(), ledger.now(), []
        for sent, reply in replies:
            node = stored.nodes.get(sent.id)
            # While the call was in progress, a pass may have seen the instance end and updated the
            # node.
            if (
                node
                and node.state is NodeState.TERMINATING
                and node.terminate_call == sent.terminate_call
            ):
                updated.append(_apply_result(node, reply, now))
        for event in ledger.state.save(stored, stored.with_nodes(updated)):
            reconciler.listener(event)


def _apply_result(node: Node, reply: CallResult | None, now: float) -> Node:
    if reply is None:
        return replace(node, terminate_call=None)
    detail = printable(reply.detail)
    match reply.status:
        case CallStatus.ACCEPTED:
            return action_results.succeeded(node, Action.TERMINATE, now)
        case CallStatus.DEFERRED:
            return action_results.failed(node, Action.TERMINATE, detail, now)
        case CallStatus.REFUSED:
            return action_results.refused(node, detail, now)
        case CallStatus.UNKNOWN:
            text = (
                f"the terminate call got no clear reply ({detail});"
                " nodectl will check the instance's state before trying again"
            )
            return replace(node, reason=Reason(ReasonCode.TERMINATE_UNKNOWN, text))
