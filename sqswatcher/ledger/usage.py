"""How each instance's time was spent. Stored as changes of category, and read back as spans."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection, select

from sqswatcher.ledger.database import Database
from sqswatcher.ledger.schema import activities, cluster, gaps, nodes
from sqswatcher.model.ledger_state import LedgerState
from sqswatcher.model.node import Node, UsageCategory

Period = tuple[float, float]
"""Start and end, in epoch seconds."""


class Span(NamedTuple):
    began_at: float
    ended_at: float
    activity: UsageCategory


@dataclass(frozen=True)
class InstanceUsage:
    instance_id: str
    host: str | None
    pool: str
    spans: Sequence[Span]
    """Contiguous and non-overlapping, from launch until the instance was seen to have ended."""


def record(
    connection: Connection, before: LedgerState, after: LedgerState, changed: Sequence[Node]
) -> None:
    now = time.time()
    first = before.observed_at is None
    if after.observed_at != before.observed_at and (first or after.unobserved_seconds):
        began_at = 0 if first else now - after.unobserved_seconds
        connection.execute(gaps.insert(), {"began_at": began_at, "ended_at": now})
    rows = [
        {"node_id": node.id, "at": now, "activity": node.usage_category}
        for node in changed
        if node.usage_category
        is not (old.usage_category if (old := before.nodes.get(node.id)) else None)
    ]
    if rows:
        connection.execute(activities.insert(), rows)


def instance_usage(database: Database, period: Period, longest_gap: float) -> list[InstanceUsage]:
    """The usage of every instance that ran during the period, clipped to the period."""
    now, changes = time.time(), defaultdict(list)
    ended_before = select(activities.c.node_id).where(
        activities.c.activity.is_(None), activities.c.at <= period[0]
    )
    wanted = activities.select().where(activities.c.node_id.not_in(ended_before))
    with database.transaction() as connection:
        for change in connection.execute(wanted.order_by(activities.c.id)):
            changes[change.node_id].append((change.at, change.activity))
        cluster_row = connection.execute(cluster.select()).one()
        unobserved = [(0.0, cluster_row.created_at)]
        unobserved += [(gap.began_at, gap.ended_at) for gap in connection.execute(gaps.select())]
        columns = [nodes.c[name] for name in ("id", "instance_id", "host", "pool", "launched_at")]
        known = connection.execute(select(*columns).order_by(nodes.c.id)).all()
    observed_at = cluster_row.observed_at
    if observed_at and (gap_seconds := database.now() - observed_at) > longest_gap:
        unobserved.append((now - gap_seconds, now))
    unobserved = _merged(unobserved)
    found, last_end = [], dict[str, float]()
    for node in (node for node in known if node.id in changes):
        # A stopped and restarted instance has two nodes. The first is seen to end only after the
        # second has launched, so start the second at that point to avoid an overlap.
        launched_at = max(node.launched_at, last_end.get(node.instance_id, 0))
        spans = list(_spans(launched_at, changes[node.id], now))
        last_end[node.instance_id] = spans[-1].ended_at if spans else launched_at
        if spans := [piece for span in spans for piece in _clip(span, period, unobserved)]:
            found.append(InstanceUsage(node.instance_id, node.host, node.pool, spans))
    return found


def _spans(
    launched_at: float, changes: Sequence[tuple[float, UsageCategory | None]], now: float
) -> Iterator[Span]:
    at, activity = launched_at, UsageCategory.BOOTING
    for changed_at, next_activity in (*changes, (now, None)):
        # This is false if the clock was stepped back.
        if changed_at > at:
            yield Span(at, changed_at, activity)
            at = changed_at
        if next_activity is None:
            return
        activity = next_activity


def _clip(span: Span, period: Period, unobserved: Sequence[Period]) -> Iterator[Span]:
    at, end = max(span.began_at, period[0]), min(span.ended_at, period[1])
    for index in range(bisect_right(unobserved, at, key=itemgetter(1)), len(unobserved)):
        gap_began, gap_ended = unobserved[index]
        if gap_began >= end or at >= end:
            break
        if gap_began > at:
            yield Span(at, gap_began, span.activity)
        yield Span(max(at, gap_began), min(gap_ended, end), UsageCategory.UNOBSERVED)
        at = gap_ended
    if at < end:
        yield Span(at, end, span.activity)


def _merged(periods: Sequence[Period]) -> list[Period]:
    merged: list[Period] = []
    for began, ended in sorted(periods):
        if merged and began <= merged[-1][1]:
            began, ended = merged[-1][0], max(ended, merged.pop()[1])
        merged.append((began, ended))
    return merged
