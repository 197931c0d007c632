"""The ledger's record of messages: reports, notices, counts, and those set aside."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, bindparam, func, select
from sqlalchemy.dialects.sqlite import insert

from sqswatcher.ledger import codec
from sqswatcher.ledger.database import Database
from sqswatcher.ledger.schema import cluster, counters, nodes, notices, reports, set_aside
from sqswatcher.model.events import RejectedMessage
from sqswatcher.model.heartbeat import Heartbeat
from sqswatcher.model.interruption import InterruptionNotice
from sqswatcher.model.node import LIVE_STATES, NodeState

# A report or a notice may come before EC2 lists its instance.
UNCLAIMED_SECONDS = 3600

# Built once, since they run for every message.
_OF_INSTANCE = select(nodes.c.state).where(nodes.c.instance_id == bindparam("id"))
_STATE = _OF_INSTANCE.order_by(nodes.c.id.desc()).limit(1)
_REPORT = reports.select().where(reports.c.instance_id == bindparam("id"))
_STORE = reports.insert().prefix_with("OR REPLACE")
_COUNT = insert(counters).on_conflict_do_update(
    ["name"], set_={"value": counters.c.value + insert(counters).excluded.value}
)


class Inbox:
    """Valid within one transaction."""

    def __init__(self, connection: Connection, now: float) -> None:
        self._connection = connection
        self.now = now

    def state_of(self, instance_id: str) -> NodeState | None:
        state: NodeState | None = self._connection.scalar(_STATE, {"id": instance_id})
        return state

    def heartbeat(self, instance_id: str) -> Heartbeat | None:
        row = self._connection.execute(_REPORT, {"id": instance_id}).mappings().first()
        return codec.from_row(Heartbeat, row) if row else None

    def store(self, heartbeat: Heartbeat) -> None:
        self._connection.execute(_STORE, codec.to_row(heartbeat))

    def store_notice(self, notice: InterruptionNotice) -> bool:
        """Store a notice, unless a later word on its event is on record. Says if it was stored."""
        row = codec.to_row(notice)
        same = [column == row[column.name] for column in notices.primary_key]
        old = self._connection.execute(notices.select().where(*same)).first()
        if old and (old.issued_at, old.cancelled) >= (notice.issued_at, notice.cancelled):
            return False
        self._connection.execute(notices.insert().prefix_with("OR REPLACE"), row)
        return True

    def prune(self) -> None:
        live = select(nodes.c.instance_id).where(nodes.c.state.in_(LIVE_STATES))
        old = reports.c.sent_at < self.now - UNCLAIMED_SECONDS
        self._connection.execute(reports.delete().where(old, reports.c.instance_id.not_in(live)))
        old = notices.c.issued_at < time.time() - UNCLAIMED_SECONDS
        self._connection.execute(notices.delete().where(old, notices.c.instance_id.not_in(live)))

    def count(self, tally: Counter[str]) -> None:
        for name, value in tally.items():
            self._connection.execute(_COUNT, {"name": name, "value": value})

    def counts(self) -> dict[str, int]:
        return {row.name: row.value for row in self._connection.execute(counters.select())}

    def reject(self, message_id: str, sent_at: float, body: str, cause: str) -> None:
        row = {"message_id": message_id, "at": time.time(), "sent_at": sent_at, "cause": cause}
        add = insert(set_aside).values(**row, body=body.encode(errors="replace").decode())
        self._connection.execute(add.on_conflict_do_update(["message_id"], set_={"cause": cause}))

    def rejected(self) -> list[RejectedMessage]:
        rows = self._connection.execute(set_aside.select().order_by(set_aside.c.id))
        return [codec.from_row(RejectedMessage, row) for row in rows.mappings()]

    def rejected_count(self) -> int:
        return self._connection.scalar(select(func.count()).select_from(set_aside)) or 0

    def drop(self, ids: Collection[int]) -> None:
        for one in ids:
            self._connection.execute(set_aside.delete().where(set_aside.c.id == one))

    def mark_current(self, seconds: float) -> bool:
        """Vouch that the queue is being kept empty. Returns whether that is news."""
        row = self._connection.execute(cluster.select()).one()
        news = row.intake_until is None or row.intake_until < self.now
        since = self.now if news else row.intake_since
        span = {"intake_since": since, "intake_until": self.now + seconds}
        self._connection.execute(cluster.update(), span)
        return news

    def mark_behind(self) -> None:
        self._connection.execute(cluster.update(), {"intake_since": None, "intake_until": None})


@contextmanager
def open_inbox(database: Database) -> Iterator[Inbox]:
    with database.transaction() as connection:
        yield Inbox(connection, database.now())
