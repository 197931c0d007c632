"""Sends the terminate calls that a pass recorded. It holds no lock while it waits on AWS."""

from collections.abc import Sequence
from dataclasses import replace

from nodecore.logs import printable
from sqswatcher.adapters.scaling import Reply, Result
from sqswatcher.passes.reconciler import Reconciler
from sqswatcher.rules import results
from sqswatcher.rules.capacity import SEND_SECONDS
from sqswatcher.rules.node import Node, Reason, State, Step


def send_terminations(reconciler: Reconciler, nodes: Sequence[Node], *, attended: bool) -> None:
    """One by one, as Auto Scaling throttles them anyway. A late one is left for a later pass."""
    ledger = reconciler.ledger
    replies: list[tuple[Node, Reply | None]] = []
    for sent in nodes:
        call, reply = sent.termination, None
        allowed = attended or not ledger.books.paused()
        if allowed and call and sent.instance_id and ledger.now() < call.asked_at + SEND_SECONDS:
            reply = reconciler.outside.scaling.terminate(sent.instance_id, decrement=call.decrement)
        replies.append((sent, reply))
    if not replies:
        return
    with ledger.locks.for_pass():
        books, now, settled = ledger.books.load(), ledger.now(), []
        for sent, reply in replies:
            node = books.nodes.get(sent.id)
            # A pass may have seen the instance go, and moved on, while we waited.
            if node and node.state is State.TERMINATING and node.termination == sent.termination:
                settled.append(_settle(node, reply, now))
        for event in ledger.books.save(books, books.with_nodes(settled)):
            reconciler.listener(event)


def _settle(node: Node, reply: Reply | None, now: float) -> Node:
    if reply is None:
        return replace(node, termination=None)
    detail = printable(reply.detail)
    match reply.result:
        case Result.ACCEPTED:
            return results.succeeded(node, Step.TERMINATE, now)
        case Result.DEFERRED:
            return results.failed(node, Step.TERMINATE, detail, now)
        case Result.REFUSED:
            return results.refused(node, detail, now)
        case Result.UNKNOWN:
            text = f"no clear reply to the terminate call ({detail}); reading before any repeat"
            return replace(node, reason=Reason("terminate_unknown", text))
