"""What happened and why: events, and the jobs that we took off hosts."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, func, select

from nodecore.logs import printable
from schedulers.values import Departure, Fate, Snapshot
from sqswatcher.ledger.database import Database
from sqswatcher.ledger.schema import departures, events
from sqswatcher.rules.node import Node, Reason, State


@dataclass(frozen=True)
class Event:
    reason: Reason
    node_id: int | None = None
    host: str | None = None
    instance_id: str | None = None
    state: State | None = None
    at: float = field(default_factory=time.time)

    @staticmethod
    def about(node: Node) -> "Event":
        return Event(node.reason, node.id, node.host, node.instance_id, node.state)


@dataclass(frozen=True)
class DepartedJob:
    node_id: int
    job: str
    started_at: float
    """Epoch seconds; 0 for a job that had not started."""
    at: float
    host: str
    instance_id: str | None
    owner: str
    fate: str
    cause: str
    note: str
    confirmed: bool

    @property
    def event(self) -> Event:
        note = f" ({self.note})" if self.note else ""
        text = f"job {self.job} of {self.owner} was {self.fate}{note}, because {self.cause}"
        return Event(Reason(f"job_{self.fate}", text), self.node_id, self.host, self.instance_id)


def append(connection: Connection, happened: Sequence[Event]) -> None:
    if happened:
        connection.execute(events.insert(), [vars(event) for event in happened])


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def events(self, node_ids: Collection[int] | None, limit: int | None) -> list[Event]:
        """The latest `limit` of them, oldest first."""
        query = select(*(c for c in events.c if c.name != "id")).order_by(events.c.id.desc())
        if node_ids is not None:
            query = query.where(events.c.node_id.in_(node_ids))
        with self._database.transaction() as connection:
            rows = connection.execute(query.limit(limit)).mappings().all()
        return [Event(**row) for row in reversed(rows)]

    def subjects(self) -> list[tuple[int, str | None, str | None]]:
        """Every node id on record, with its host and instance id."""
        names = func.max(events.c.host), func.max(events.c.instance_id)
        query = select(events.c.node_id, *names).where(events.c.node_id.is_not(None))
        with self._database.transaction() as connection:
            return [(n, host, i) for n, host, i in connection.execute(query.group_by("node_id"))]

    def announce(self, planned: Sequence[Departure], nodes: Mapping[str, Node]) -> None:
        """Record what is about to be done to jobs, so that a crash cannot lose the fact."""
        with self._database.transaction() as connection:
            for departure in planned:
                node, job = nodes[departure.host], departure.job
                row = DepartedJob(
                    node_id=node.id,
                    job=job.id,
                    started_at=job.started_at or 0,
                    at=time.time(),
                    host=departure.host,
                    instance_id=node.instance_id,
                    owner=printable(job.owner),
                    fate=departure.fate,
                    cause=node.eviction_cause,
                    note=departure.note,
                    confirmed=False,
                )
                connection.execute(departures.delete().where(*_is(row)))
                if departure.fate is not Fate.UNTOUCHED:
                    connection.execute(departures.insert(), vars(row))

    def confirm(self, snapshot: Snapshot) -> list[DepartedJob]:
        """Settle the announced jobs that have since left their hosts, and return them."""
        settled = []
        with self._database.transaction() as connection:
            announced = departures.select().where(departures.c.confirmed.is_(False))
            for values in connection.execute(announced).mappings().all():
                row = DepartedJob(**values)
                host = snapshot.hosts.get(row.host)
                runs = {(job.id, job.started_at or 0) for job in host.jobs} if host else set()
                if (row.job, row.started_at) not in runs and not (host and host.problem):
                    connection.execute(departures.update().where(*_is(row)), {"confirmed": True})
                    settled.append(row)
            append(connection, [row.event for row in settled])
        return settled

    def departed(self, node_ids: Collection[int]) -> list[DepartedJob]:
        query = departures.select().where(
            departures.c.confirmed, departures.c.node_id.in_(node_ids)
        )
        with self._database.transaction() as connection:
            rows = connection.execute(query.order_by(departures.c.at)).mappings()
            return [DepartedJob(**row) for row in rows]


def _is(row: DepartedJob) -> list[Any]:
    return [column == getattr(row, column.name) for column in departures.primary_key]
