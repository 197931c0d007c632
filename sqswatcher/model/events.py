"""What is kept for people to read: events, evicted jobs, alerts and rejected messages."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from schedulers.values import Departure, Fate, Job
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
    fate: Fate
    cause: str
    note: str
    memo: str
    confirmed: bool

    @property
    def departure(self) -> Departure:
        job = Job(self.job, self.owner, self.started_at or None)
        return Departure(self.host, job, self.fate, self.note, self.memo)

    @property
    def event(self) -> Event:
        note = f" ({self.note})" if self.note else ""
        what = "runs on without it" if self.fate == Fate.CONTINUED else f"was {self.fate}"
        text = f"job {self.job} of {self.owner} {what}{note}, because {self.cause}"
        return Event(Reason(f"job_{self.fate}", text), self.node_id, self.host, self.instance_id)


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


@dataclass(frozen=True)
class SetAside:
    id: int
    message_id: str
    at: float
    sent_at: float
    cause: str
    body: str
