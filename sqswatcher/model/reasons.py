"""Why something is as it is: a code for programs, and a sentence for people."""

from dataclasses import dataclass
from enum import StrEnum, auto

from sqswatcher.model.reason_codes import ReasonCode


class Severity(StrEnum):
    TRANSIENT = "routine"
    """Shown by `status`, but changes too often to keep."""
    RECORDED = "notable"
    ALERT = auto()
    """Needs a person."""


@dataclass(frozen=True)
class Reason:
    code: ReasonCode
    text: str
    severity: Severity = Severity.RECORDED

    def __post_init__(self) -> None:
        # It may quote a scheduler, whose bytes need not be UTF-8 and could then not be stored.
        if not self.text.isascii():
            object.__setattr__(self, "text", self.text.encode(errors="replace").decode())
