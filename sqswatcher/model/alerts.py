"""What needs a person's attention."""

from dataclasses import dataclass
from datetime import UTC, datetime

from sqswatcher.model.reason_codes import ReasonCode


@dataclass(frozen=True)
class Alert:
    source: str
    """The activity that raised it, and alone can clear it."""
    key: str
    code: ReasonCode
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
class AlertCondition:
    """The same code and subject are the same concern, however the text changes."""

    code: ReasonCode
    text: str
    subject: str = ""
    """A host or a pool; none if it is about the whole cluster."""
