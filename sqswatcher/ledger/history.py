"""What happened and why: events, and the jobs that we took off hosts."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import Connection, func, select

from nodecore.text import printable
from schedulers.model import JobEviction, JobOutcome
from sqswatcher.ledger import codec
from sqswatcher.ledger.database import Database
from sqswatcher.ledger.schema import departures, events
from sqswatcher.model.events import Event, EvictedJob
from sqswatcher.model.node import Node


def append(connection: Connection, happened: Sequence[Event]) -> None:
    if happened:
        connection.execute(events.insert(), [codec.to_row(event) for event in happened])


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
        return [codec.from_row(Event, row) for row in reversed(rows)]

    def subjects(self) -> list[tuple[int, str | None, str | None]]:
        """Every node id on record, with its host and instance id."""
        names = func.max(events.c.host), func.max(events.c.instance_id)
        query = select(events.c.node_id, *names).where(events.c.node_id.is_not(None))
        with self._database.transaction() as connection:
            return [(n, host, i) for n, host, i in connection.execute(query.group_by("node_id"))]

    def record_planned(self, planned: Sequence[JobEviction], nodes: Mapping[str, Node]) -> None:
        """Record what is about to be done to jobs, so that a crash cannot lose the fact."""
        with self._database.transaction() as connection:
            for job_eviction in planned:
                node, job = nodes[job_eviction.host], job_eviction.job
                row = EvictedJob(
                    node_id=node.id,
                    job=job.id,
                    started_at=job.started_at or 0,
                    at=time.time(),
                    host=job_eviction.host,
                    instance_id=node.instance_id,
                    owner=printable(job.owner),
                    fate=job_eviction.fate,
                    cause=node.eviction_cause,
                    note=job_eviction.note,
                    state_before=job_eviction.state_before,
                    confirmed=False,
                )
                _write(connection, row)

    def unconfirmed(self) -> list[EvictedJob]:
        query = departures.select().where(departures.c.confirmed.is_(False))
        with self._database.transaction() as connection:
            return [codec.from_row(EvictedJob, row) for row in connection.execute(query).mappings()]

    def confirm(self, pending: Sequence[EvictedJob], settled: Sequence[JobEviction]) -> list[Event]:
        """Replace what was announced with what the scheduler shows to have happened."""
        outcomes = {(job_eviction.host, job_eviction.job): job_eviction for job_eviction in settled}
        happened = []
        with self._database.transaction() as connection:
            for row in pending:
                if outcome := outcomes.get((row.host, row.job_eviction.job)):
                    final = replace(row, fate=outcome.fate, note=outcome.note, confirmed=True)
                    _write(connection, final)
                    happened += [] if outcome.fate is JobOutcome.UNTOUCHED else [final.event]
            append(connection, happened)
        return happened

    def evicted_jobs(
        self, node_ids: Collection[int] | None, limit: int | None = None
    ) -> list[EvictedJob]:
        """The latest `limit` of them, oldest first."""
        query = departures.select().where(departures.c.confirmed)
        if node_ids is not None:
            query = query.where(departures.c.node_id.in_(node_ids))
        with self._database.transaction() as connection:
            rows = connection.execute(query.order_by(departures.c.at.desc()).limit(limit))
            return [codec.from_row(EvictedJob, row) for row in reversed(rows.mappings().all())]


def _write(connection: Connection, row: EvictedJob) -> None:
    values = codec.to_row(row)
    same_run = [column == values[column.name] for column in departures.primary_key]
    connection.execute(departures.delete().where(*same_run))
    if row.fate != JobOutcome.UNTOUCHED:
        connection.execute(departures.insert(), values)
