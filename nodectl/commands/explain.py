"""`nodectl why` and `nodectl history`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nodecore.durations import format_duration
from nodectl import selection
from nodectl.output import Output, brief, timestamp
from nodectl.session import Session
from nodectl.survey import Survey
from sqswatcher.ledger.history import Event
from sqswatcher.rules.node import LIVE, Node

RECENT_EVENTS = 8


def history(session: Session, host: str | None, limit: int | None) -> None:
    node_ids = None
    if host is not None:
        word = selection.parse(host)
        node_ids = [n for n, *names in session.ledger.history.subjects() if word.covers(*names)]
        known = session.ledger.books.load().nodes.values()
        if not node_ids and not word.among(known):
            raise word.unknown(known)
    events = session.ledger.history.events(node_ids, limit)
    session.out.data({"events": [_as_data(event) for event in events]})
    if events:
        _print_events(session.out, events)
    else:
        session.out.headline("nothing is on record")


def why(session: Session, host: str) -> None:
    word = selection.parse(host)
    survey = Survey.take(session)
    nodes = word.among(survey.books.nodes.values()) or word.among(session.ledger.books.gone())[-1:]
    if not nodes:
        raise survey.failure or word.unknown(survey.books.nodes.values())
    session.out.data({"nodes": [_explain(session, survey, node) for node in nodes]})
    if survey.failure:
        session.out.line("! This is only what the ledger last knew")
        raise survey.failure


def _explain(session: Session, survey: Survey, node: Node) -> dict[str, Any]:
    """Print one node's story, and return it as data."""
    out, row = session.out, survey.describe(node)
    instance = f" ({node.instance_id})" if node.instance_id and node.host else ""
    out.line(f"{node.label}{instance} is {node.state}: {row['reason']}")
    if row["next"]:
        out.line(f"Next: {row['next']}", indent=2)
    if survey.standstill and node.id in survey.verdicts:
        out.line(f"Nothing happens unattended: {survey.standstill}", indent=2)
    if row["jobs"]:
        out.line(f"Jobs: {', '.join(row['jobs'])}", indent=2)
    watcher = None
    if node.state in LIVE:
        watcher = _watcher(out, survey, node)
    events = session.ledger.history.events([node.id], RECENT_EVENTS)
    if events:
        _print_events(out, events)
    departed = [
        {
            key: value
            for key, value in asdict(job).items()
            if key in ("job", "owner", "fate", "cause")
        }
        for job in session.ledger.history.departed([node.id])
    ]
    return row | {"watcher": watcher, "evicted": departed, "events": list(map(_as_data, events))}


def _watcher(out: Output, survey: Survey, node: Node) -> dict[str, Any] | None:
    report = survey.books.reports.get(node.instance_id or "")
    if report is None:
        out.line("Watcher: never heard from", indent=2)
        return None
    age = survey.now - report.sent_at
    saw = f"jobs {report.jobs}, logins {report.logins}, hold file {'yes' if report.hold else 'no'}"
    out.line(f"Watcher, {format_duration(age)} ago: {saw}", indent=2)
    return {
        "seconds_ago": round(age),
        "jobs": report.jobs,
        "logins": report.logins,
        "hold": report.hold,
    }


def _as_data(event: Event) -> dict[str, Any]:
    return {
        "time": timestamp(event.at),
        "host": event.host,
        "instance_id": event.instance_id,
        "state": event.state,
        "reason": event.reason.text,
        "reason_code": event.reason.code,
    }


def _print_events(out: Output, events: Sequence[Event]) -> None:
    rows = [
        [
            timestamp(e.at)[:19].replace("T", " "),
            brief(e.host),
            e.instance_id,
            e.state,
            e.reason.text,
        ]
        for e in events
    ]
    out.table(["TIME", "HOST", "INSTANCE", "STATE", "WHAT"], rows, spare="INSTANCE")
