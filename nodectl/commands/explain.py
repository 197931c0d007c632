"""`nodectl why`."""

from typing import Any

from nodecore.durations import format_duration
from nodectl import selection
from nodectl.commands.history import event_data, job_data, print_events
from nodectl.output import Output
from nodectl.session import Session
from nodectl.survey import Survey
from sqswatcher.rules.node import LIVE, Node
from sqswatcher.rules.world import Purpose, Visit

RECENT_EVENTS = 8
OUTPUT_LINES = 10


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
    visits = [_visit(out, survey, visit) for visit in session.ledger.visits.of(node.id)]
    events = session.ledger.history.events([node.id], RECENT_EVENTS)
    if events:
        print_events(out, events)
    return row | {
        "watcher": watcher,
        "visits": visits,
        "evicted": list(map(job_data, session.ledger.history.departed([node.id]))),
        "events": list(map(event_data, events)),
    }


def _visit(out: Output, survey: Survey, visit: Visit) -> dict[str, Any]:
    age = survey.now - visit.began_at
    result = visit.detail or visit.reception or "under way"
    what = "Console output" if visit.purpose is Purpose.CONSOLE else f"SSH for {visit.purpose}"
    out.line(f"{what}, {format_duration(age)} ago: {result}", indent=2)
    for line in visit.output.splitlines()[-OUTPUT_LINES:]:
        out.line(f"| {line}", indent=4)
    return {
        "purpose": visit.purpose,
        "seconds_ago": round(age),
        "result": visit.reception,
        "detail": visit.detail,
        "output": visit.output,
    }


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
