"""The reason for a state or decision: a code for programs and a sentence for people."""

from dataclasses import dataclass
from enum import StrEnum, auto

from sqswatcher.model.reason_codes import ReasonCode


class Severity(StrEnum):
    TRANSIENT = "routine"
    """Shown by `status`, but changes too often to record in the history."""
    RECORDED = "notable"
    ALERT = auto()
    """Needs an operator's attention."""


@dataclass(frozen=True)
class Reason:
    code: ReasonCode
    text: str
    severity: Severity = Severity.RECORDED

    def __post_init__(self) -> None:
        # The text may quote scheduler output that is not valid UTF-8, which cannot be stored.
        if not self.text.isascii():
            object.__setattr__(self, "text", self.text.encode(errors="replace").decode())
