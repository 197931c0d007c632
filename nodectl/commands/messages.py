"""`nodectl messages`, for the SQS messages that intake rejected. Empty `ids` selects them all."""

from collections.abc import Sequence

from nodecore.errors import NodectlError
from nodecore.text import plural
from nodectl.output import timestamp
from nodectl.session import Session
from sqswatcher.api.messages import drop_messages, list_messages, retry_messages

PREVIEW_CHARACTERS = 60


def show(session: Session, ids: Sequence[int]) -> None:
    listed = list_messages(session.cluster, ids)
    messages, counts = listed.messages, listed.counts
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
    session.out.headline(f"SQS messages so far: {totals}")
    if messages:
        limit = None if ids else PREVIEW_CHARACTERS
        table = [[str(m.id), timestamp(m.at), f"{m.cause}: {m.body[:limit]}"] for m in messages]
        session.out.table(["ID", "TIME", "CAUSE AND BODY"], table)


def retry(session: Session, ids: Sequence[int]) -> None:
    retried = retry_messages(session.cluster, ids)
    _report(session, "retried", retried.accepted)
    if failed := [f"{key} ({cause})" for key, cause in retried.failures.items()]:
        count = plural(len(failed), "message")
        raise NodectlError(f"{count} still cannot be read: {', '.join(failed[:3])}")


def drop(session: Session, ids: Sequence[int]) -> None:
    _report(session, "dropped", drop_messages(session.cluster, ids))


def _report(session: Session, done: str, ids: Sequence[int]) -> None:
    session.out.data({"dry_run": session.dry_run, done: ids})
    count = plural(len(ids), "message")
    session.out.headline(f"{count} {'would be ' if session.dry_run else ''}{done}")
