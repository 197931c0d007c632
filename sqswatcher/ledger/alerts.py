"""The alerts that stand, and those whose all-clear has yet to be sent."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqswatcher.ledger import history
from sqswatcher.ledger.database import Database
from sqswatcher.ledger.history import Event
from sqswatcher.ledger.schema import alerts


@dataclass(frozen=True)
class Alert:
    source: str
    """The activity that raised it, and alone can clear it."""
    key: str
    code: str
    subject: str
    text: str
    raised_at: float
    """Epoch seconds, as is `cleared_at`."""
    announced: bool = False
    cleared_at: float | None = None

    @property
    def sentence(self) -> str:
        return f"{self.subject}: {self.text}" if self.subject else self.text

    @property
    def data(self) -> dict[str, str | None]:
        """As `status --json` and the SNS topic give it."""
        since = datetime.fromtimestamp(self.raised_at, UTC).isoformat(timespec="seconds")
        about = self.subject or None
        return {"reason_code": self.code, "subject": about, "reason": self.text, "since": since}


class AlertBoard:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self) -> list[Alert]:
        query = alerts.select().order_by(alerts.c.id)
        with self._database.transaction() as connection:
            rows = connection.execute(query).mappings().all()
        return [Alert(**{key: row[key] for key in row if key != "id"}) for row in rows]

    def standing(self) -> list[Alert]:
        return [alert for alert in self.load() if alert.cleared_at is None]

    def replace(self, current: Sequence[Alert], events: Sequence[Event]) -> None:
        with self._database.transaction() as connection:
            connection.execute(alerts.delete())
            if current:
                connection.execute(alerts.insert(), list(map(vars, current)))
            history.append(connection, events)
