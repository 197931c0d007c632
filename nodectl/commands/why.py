"""`nodectl why`."""

from typing import Any

from nodecore.durations import format_duration
from nodectl import selection
from nodectl.commands.history import event_data, job_data, print_events
from nodectl.output import Output
from nodectl.session import Session
from nodectl.survey import StatusView
from sqswatcher.model.node import LIVE_STATES, Node
from sqswatcher.model.remote_task import RemoteTask, TaskKind

RECENT_EVENTS = 8
OUTPUT_LINES = 10


def why(session: Session, host: str) -> None:
    selector = selection.parse(host)
    view = StatusView.take(session)
    nodes = (
        selector.among(view.stored.nodes.values())
        or selector.among(session.ledger.state.gone())[-1:]
    )
    if not nodes:
        raise view.failure or selector.unknown(view.stored.nodes.values())
    session.out.data({"nodes": [_explain(session, view, node) for node in nodes]})
    if view.failure:
        session.out.line("! This is only what the ledger last knew")
        raise view.failure


def _explain(session: Session, view: StatusView, node: Node) -> dict[str, Any]:
    """Print one node's story, and return it as data."""
    out, row = session.out, view.describe(node)
    instance = f" ({node.instance_id})" if node.instance_id and node.host else ""
    out.line(f"{node.label}{instance} is {node.state}: {row['reason']}")
    if row["next"]:
        out.line(f"Next: {row['next']}", indent=2)
    if view.why_nothing_happens and node.id in view.decisions:
        out.line(f"Nothing happens unattended: {view.why_nothing_happens}", indent=2)
    if row["jobs"]:
        out.line(f"Jobs: {', '.join(row['jobs'])}", indent=2)
    watcher = None
    if node.state in LIVE_STATES:
        watcher = _watcher(out, view, node)
    tasks = [_remote_task(out, view, task) for task in session.ledger.remote_tasks.of(node.id)]
    events = session.ledger.history.events([node.id], RECENT_EVENTS)
    if events:
        print_events(out, events)
    return row | {
        "watcher": watcher,
        "visits": tasks,
        "evicted": list(map(job_data, session.ledger.history.evicted_jobs([node.id]))),
        "events": list(map(event_data, events)),
    }


def _remote_task(out: Output, view: StatusView, task: RemoteTask) -> dict[str, Any]:
    age = view.now - task.began_at
    result = task.detail or task.status or "under way"
    what = "Console output" if task.kind is TaskKind.CONSOLE else f"SSH for {task.kind}"
    out.line(f"{what}, {format_duration(age)} ago: {result}", indent=2)
    for line in task.output.splitlines()[-OUTPUT_LINES:]:
        out.line(f"| {line}", indent=4)
    return {
        "purpose": task.kind,
        "seconds_ago": round(age),
        "result": task.status,
        "detail": task.detail,
        "output": task.output,
    }


def _watcher(out: Output, view: StatusView, node: Node) -> dict[str, Any] | None:
    heartbeat = view.stored.heartbeats.get(node.instance_id or "")
    if heartbeat is None:
        out.line("Watcher: never heard from", indent=2)
        return None
    age = view.now - heartbeat.sent_at
    hold = "yes" if heartbeat.hold else "no"
    saw = f"jobs {heartbeat.jobs}, logins {heartbeat.logins}, hold file {hold}"
    out.line(f"Watcher, {format_duration(age)} ago: {saw}", indent=2)
    return {
        "seconds_ago": round(age),
        "jobs": heartbeat.jobs,
        "logins": heartbeat.logins,
        "hold": heartbeat.hold,
    }
