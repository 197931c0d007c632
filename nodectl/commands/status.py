"""`nodectl status`."""

import contextlib
import re
import time
from collections import Counter
from typing import Any

import click

from nodecore.durations import format_duration
from nodecore.errors import NodectlError
from nodectl.output import Cell, host_label
from nodectl.session import Session
from nodectl.survey import StatusView
from sqswatcher.model.node import Node
from sqswatcher.rules.scaling.pools import read_pools as survey_pools

MOST_ALERTS = 10


def show(session: Session, *, with_gone: bool) -> None:
    _print(session, StatusView.take(session), with_gone=with_gone)


def watch(session: Session, *, with_gone: bool, seconds: float) -> None:
    """Until interrupted. An outage is shown, and does not end it."""
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            session.reopen_ledger()
            view = StatusView.take(session)
            click.clear()  # which does nothing to a pipe
            try:
                _print(session, view, with_gone=with_gone)
            except NodectlError as error:
                session.out.line(f"! {error}")
            time.sleep(seconds)


def _print(session: Session, view: StatusView, *, with_gone: bool) -> None:
    out = session.out
    nodes = [*view.stored.nodes.values(), *(session.ledger.state.gone() if with_gone else [])]
    rows = [view.describe(node) for node in sorted(nodes, key=_natural_order)]
    with session.ledger.inbox() as inbox:
        set_aside = inbox.rejected_count()
    alerts = session.ledger.alerts.standing()
    pools = _pools(session, view)
    last_pass = view.last_pass_seconds
    reading = view.daemon_running and (view.stored.intake_until or 0) >= view.now
    unreadable = view.observed.unreadable if view.observed else ()
    out.data(
        {
            "nodes": rows,
            "pools": pools,
            "alerts": [alert.data for alert in alerts],
            "daemon_running": view.daemon_running,
            "last_pass_seconds": None if last_pass is None else round(last_pass, 1),
            "intake_current": reading,
            "paused": view.stored.paused,
            "messages_set_aside": set_aside,
            "unreadable": list(unreadable),
            "error": str(view.failure) if view.failure else None,
        }
    )
    states = ", ".join(f"{n} {state}" for state, n in Counter(r["state"] for r in rows).items())
    passes = "no pass yet" if last_pass is None else f"last pass {format_duration(last_pass)} ago"
    out.headline(f"{states or 'no hosts'}; {passes}")
    if view.stored.paused:
        out.line(f"! Paused {view.stored.paused}; `nodectl resume` ends it")
    if not view.daemon_running:
        out.line("! sqswatcher is not running")
    elif not reading:
        out.line("! sqswatcher has not caught up with its queue, so no idle node is retired")
    if set_aside:
        out.line(f"! Messages set aside: {set_aside}; see `nodectl messages`")
    for record in unreadable:
        out.line(f"! {record}")
    for pool in pools:
        if pool["halted"] and pool["reason_code"] != "scale_up_off":
            out.line(f"! Pool {pool['name']} launches nothing: {pool['halted']}")
    for alert in alerts[:MOST_ALERTS]:
        age = format_duration(time.time() - alert.raised_at)
        out.line(f"! Alert, {age} old: {alert.sentence}")
    if len(alerts) > MOST_ALERTS:
        out.line(f"! {len(alerts) - MOST_ALERTS} more alerts; --json lists them all")
    if rows:
        names = Counter(host_label(host) for host in {row["host"] for row in rows})
        table = [_cells(row, full_name=names[host_label(row["host"])] > 1) for row in rows]
        out.table(["HOST", "INSTANCE", "STATE", "JOBS", "REASON"], table, spare="INSTANCE")
    if view.failure:
        out.line("! This is only what the ledger last knew")
        raise view.failure


def _pools(session: Session, view: StatusView) -> list[dict[str, Any]]:
    pools = view.observed and survey_pools(view.observed, view.stored, session.settings)
    return [
        {
            "name": name,
            "desired": pool.group.desired,
            "minimum": pool.group.minimum,
            "maximum": pool.group.maximum,
            "halted": pool.blocked_reason and pool.blocked_reason.text,
            "reason_code": pool.blocked_reason and pool.blocked_reason.code,
        }
        for name, pool in (pools or {}).items()
    ]


def _cells(row: dict[str, Any], *, full_name: bool) -> list[Cell]:
    name = row["host"] if full_name else host_label(row["host"])
    jobs = "?" if row["jobs"] is None else str(len(row["jobs"]))
    reason = f"{'! ' if row['alert'] else ''}{row['reason']}"
    return [name or row["instance_id"], row["instance_id"], row["state"], jobs, reason]


def _natural_order(node: Node) -> tuple[str, int]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), node.label), node.id
