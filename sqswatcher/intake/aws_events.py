"""Parses the EventBridge events in which AWS warns that it will interrupt an instance."""

from collections.abc import Callable
from dataclasses import dataclass

from nodecore.maintenance import health_event_ends_jobs
from nodecore.messages import is_instance_id
from nodecore.text import printable
from sqswatcher.intake.aws_formats import (
    EventTime,
    HealthDetail,
    HealthScope,
    InstanceDetail,
    SpotDetail,
)
from sqswatcher.intake.validation import JsonObject, validate
from sqswatcher.model.drain import DrainCause
from sqswatcher.model.interruption import OVERRUN_SECONDS, InterruptionNotice

SPOT_WARNING_SECONDS = 120


@dataclass(frozen=True)
class InterruptionEvent:
    notices: tuple[InterruptionNotice, ...]
    """All times are in epoch seconds by AWS's clock."""


def _spot(detail: JsonObject, issued_at: float) -> list[InterruptionNotice]:
    spot = validate(SpotDetail, detail)
    # Hibernation begins immediately, with no two-minute warning.
    deadline = issued_at + (0 if spot.action == "hibernate" else SPOT_WARNING_SECONDS)
    expires_at = deadline + OVERRUN_SECONDS[DrainCause.SPOT]
    return [
        InterruptionNotice(spot.instance_id, DrainCause.SPOT, "", issued_at, deadline, expires_at)
    ]


def _rebalance(detail: JsonObject, issued_at: float) -> list[InterruptionNotice]:
    instance_id = validate(InstanceDetail, detail).instance_id
    return [InterruptionNotice(instance_id, DrainCause.REBALANCE, "", issued_at)]


def _health(detail: JsonObject, issued_at: float) -> list[InterruptionNotice]:
    if (detail.get("service"), detail.get("eventTypeCategory")) != ("EC2", "scheduledChange"):
        return []
    instances = [e for e in validate(HealthScope, detail).entities if is_instance_id(str(e.value))]
    if not instances:
        return []
    health = validate(HealthDetail, detail)
    return [
        InterruptionNotice(
            instance.value,
            DrainCause.MAINTENANCE,
            printable(health.arn),
            issued_at,
            deadline=health.start if health_event_ends_jobs(health.type_code) else None,
            expires_at=max(health.end, health.start + OVERRUN_SECONDS[DrainCause.MAINTENANCE]),
            cancelled=health.status == "closed" or instance.status == "RESOLVED",
        )
        for instance in instances
    ]


_READERS: dict[str, Callable[[JsonObject, float], list[InterruptionNotice]]] = {
    "EC2 Spot Instance Interruption Warning": _spot,
    "EC2 Instance Rebalance Recommendation": _rebalance,
    "AWS Health Event": _health,
}


def read_interruptions(
    kind: str, event: JsonObject, received_at: float
) -> InterruptionEvent | None:
    """Returns None if the event is not an interruption notice."""
    if kind not in _READERS:
        return None
    # A notice is too urgent to reject just because it has no timestamp.
    issued_at = validate(EventTime, event).time or received_at
    return InterruptionEvent(tuple(_READERS[kind](event["detail"], issued_at)))
