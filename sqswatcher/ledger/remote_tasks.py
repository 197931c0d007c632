"""The record of SSH connections, and of each machine's host key."""

from collections.abc import Sequence

from sqlalchemy import select

from sqswatcher.ledger import codec, history
from sqswatcher.ledger.database import Database
from sqswatcher.ledger.schema import host_keys, visits
from sqswatcher.model.events import Event
from sqswatcher.model.remote_task import RemoteTask


class RemoteTaskStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def begin(self, planned: Sequence[RemoteTask]) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                visits.insert().prefix_with("OR REPLACE"), list(map(codec.to_row, planned))
            )

    def end(self, task: RemoteTask, events: Sequence[Event]) -> None:
        """A result that comes after the visit was given up and begun again is dropped."""
        row = codec.to_row(task)
        same = [visits.c[key] == row[key] for key in ("node_id", "purpose", "began_at")]
        with self._database.transaction() as connection:
            connection.execute(visits.update().where(*same), row)
            history.append(connection, events)

    def abandon(self) -> None:
        """For a daemon that starts: its predecessor's visits need not be waited out."""
        unfinished = visits.update().where(visits.c.ended_at.is_(None))
        with self._database.transaction() as connection:
            connection.execute(unfinished, {"limit_seconds": 0})

    def of(self, node_id: int) -> list[RemoteTask]:
        query = visits.select().where(visits.c.node_id == node_id).order_by(visits.c.began_at)
        with self._database.transaction() as connection:
            return [codec.from_row(RemoteTask, row) for row in connection.execute(query).mappings()]

    def pin(self, machine: str, key: str) -> bool:
        """Trust the first key that a machine shows. Says whether this is that key."""
        with self._database.transaction() as connection:
            first = {"machine": machine, "key": key}
            connection.execute(host_keys.insert().prefix_with("OR IGNORE"), first)
            pinned = select(host_keys.c.key).where(host_keys.c.machine == machine)
            return bool(connection.scalar(pinned) == key)
