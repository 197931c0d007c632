"""Results of safety checks. Only an explicit Allowed lets a destructive action go ahead."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nodecore.durations import format_duration
from sqswatcher.model.node import Node
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, wait


@dataclass(frozen=True)
class Allowed:
    allowed: ClassVar[Literal[True]] = True


@dataclass(frozen=True)
class Blocked:
    allowed: ClassVar[Literal[False]] = False
    decision: Decision
    """What to do instead."""
    still_checking: bool = False
    """Evidence is still being gathered, so the action may be allowed later."""


Check = Allowed | Blocked
ALLOWED = Allowed()


def check_terminate_backoff(node: Node, context: Context) -> Check:
    """After AWS has refused to terminate a node, it is not drained again for a while."""
    refusal = node.terminate_refusal
    if refusal is None or context.now >= refusal.retry_at:
        return ALLOWED
    left = refusal.retry_at - context.now
    text = f"AWS refused to terminate it: {refusal.cause}; next try in {format_duration(left)}"
    return Blocked(wait(node, Reason(ReasonCode.TERMINATE_REFUSED, text, Severity.ALERT), left))
