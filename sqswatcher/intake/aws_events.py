"""Reads the EventBridge events by which AWS warns of an instance's end."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime

from nodecore.text import printable
from sqswatcher.intake import fields
from sqswatcher.intake.fields import INSTANCE_ID, BadMessageError, Fields
from sqswatcher.model.drain import DrainCause
from sqswatcher.model.interruption import OVERRUN_SECONDS, InterruptionNotice

SPOT_WARNING_SECONDS = 120
# Other scheduled changes, such as to the network or the power supply, leave the jobs running.
_ENDS_JOBS = ("REBOOT", "STOP", "RETIREMENT", "TERMINAT")


@dataclass(frozen=True)
class InterruptionEvent:
    notices: tuple[InterruptionNotice, ...]
    """With every time in epoch seconds, by AWS's clock."""


def _spot(detail: Fields, issued_at: float) -> InterruptionEvent:
    # Hibernation begins at once.
    grace = 0 if detail.get("instance-action") == "hibernate" else SPOT_WARNING_SECONDS
    deadline = issued_at + grace
    instance_id = fields.instance_id(detail, "instance-id")
    expires_at = deadline + OVERRUN_SECONDS[DrainCause.SPOT]
    return InterruptionEvent(
        (InterruptionNotice(instance_id, DrainCause.SPOT, "", issued_at, deadline, expires_at),)
    )


def _rebalance(detail: Fields, issued_at: float) -> InterruptionEvent:
    instance_id = fields.instance_id(detail, "instance-id")
    return InterruptionEvent(
        (InterruptionNotice(instance_id, DrainCause.REBALANCE, "", issued_at),)
    )


def _health(detail: Fields, issued_at: float) -> InterruptionEvent:
    if (detail.get("service"), detail.get("eventTypeCategory")) != ("EC2", "scheduledChange"):
        return InterruptionEvent(())
    entities = detail.get("affectedEntities", [])
    if not isinstance(entities, list) or not all(isinstance(each, dict) for each in entities):
        raise BadMessageError("bad field: affectedEntities")
    entities = [e for e in entities if INSTANCE_ID.fullmatch(str(e.get("entityValue")))]
    if not entities:
        return InterruptionEvent(())
    start = fields.epoch(detail, "startTime", parsedate_to_datetime)
    end = start + OVERRUN_SECONDS[DrainCause.MAINTENANCE]
    if "endTime" in detail:
        end = max(end, fields.epoch(detail, "endTime", parsedate_to_datetime))
    harmful = any(word in fields.text(detail, "eventTypeCode") for word in _ENDS_JOBS)
    return InterruptionEvent(
        tuple(
            InterruptionNotice(
                entity["entityValue"],
                DrainCause.MAINTENANCE,
                printable(fields.text(detail, "eventArn")),
                issued_at,
                deadline=start if harmful else None,
                expires_at=end,
                cancelled=detail.get("statusCode") == "closed"
                or entity.get("status") == "RESOLVED",
            )
            for entity in entities
        )
    )


_READERS: dict[str, Callable[[Fields, float], InterruptionEvent]] = {
    "EC2 Spot Instance Interruption Warning": _spot,
    "EC2 Instance Rebalance Recommendation": _rebalance,
    "AWS Health Event": _health,
}


def read_interruptions(kind: str, event: Fields, received_at: float) -> InterruptionEvent | None:
    """None if the event is of another kind."""
    if kind not in _READERS:
        return None
    # A warning is too urgent to be set aside for want of a time.
    timed = event.get("time")
    issued_at = fields.epoch(event, "time", datetime.fromisoformat) if timed else received_at
    return _READERS[kind](event["detail"], issued_at)
