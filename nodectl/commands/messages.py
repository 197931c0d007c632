"""`nodectl messages`: those that intake set aside. No ids means all of them."""

import time
from collections.abc import Sequence

from nodecore.errors import NodectlError
from nodectl.output import timestamp
from nodectl.session import Session
from sqswatcher.intake.ingest import COUNTERS, InboundMessage, ingest
from sqswatcher.ledger.inbox import Inbox
from sqswatcher.model.events import RejectedMessage

PREVIEW_CHARACTERS = 60


def show(session: Session, ids: Sequence[int]) -> None:
    with session.ledger.inbox() as inbox:
        messages, counts = _chosen(inbox, ids), dict.fromkeys(COUNTERS, 0) | inbox.counts()
    rows = [
        {
            "id": m.id,
            "time": timestamp(m.at),
            "message_id": m.message_id,
            "cause": m.cause,
            "body": m.body,
        }
        for m in messages
    ]
    session.out.data({"counts": counts, "messages": rows})
    totals = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())
    session.out.headline(f"messages so far: {totals}")
    if messages:
        limit = None if ids else PREVIEW_CHARACTERS
        table = [[str(m.id), timestamp(m.at), f"{m.cause}: {m.body[:limit]}"] for m in messages]
        session.out.table(["ID", "TIME", "CAUSE AND BODY"], table)


def retry(session: Session, ids: Sequence[int]) -> None:
    causes: dict[str, str] = {}
    with session.ledger.inbox() as inbox:
        messages = _chosen(inbox, ids)
        if not session.dry_run:
            shift = time.time() - inbox.now
            inbound = [
                InboundMessage(m.message_id, m.body, m.sent_at, m.sent_at + shift) for m in messages
            ]
            causes = ingest(inbound, inbox, session.settings).set_aside
            inbox.drop([m.id for m in messages if m.message_id not in causes])
    _report(session, "retried", [m for m in messages if m.message_id not in causes])
    if not session.dry_run:
        session.ledger.locks.request_pass()
    if left := [f"{m.id} ({causes[m.message_id]})" for m in messages if m.message_id in causes]:
        raise NodectlError(f"{len(left)} still cannot be read: {', '.join(left[:3])}")


def drop(session: Session, ids: Sequence[int]) -> None:
    with session.ledger.inbox() as inbox:
        messages = _chosen(inbox, ids)
        if not session.dry_run:
            inbox.drop([message.id for message in messages])
    _report(session, "dropped", messages)


def _chosen(inbox: Inbox, ids: Sequence[int]) -> list[RejectedMessage]:
    messages = {message.id: message for message in inbox.rejected()}
    if unknown := [one for one in ids if one not in messages]:
        raise NodectlError(f"no message {unknown[0]} is set aside")
    return [message for message in messages.values() if not ids or message.id in ids]


def _report(session: Session, done: str, messages: Sequence[RejectedMessage]) -> None:
    session.out.data({"dry_run": session.dry_run, done: [message.id for message in messages]})
    count = f"{len(messages)} message{'s' * (len(messages) != 1)}"
    session.out.headline(f"{count} {'would be ' if session.dry_run else ''}{done}")
