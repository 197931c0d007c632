"""Recognises the messages that reach the queue. Unknown fields are ignored."""

from dataclasses import dataclass

from pydantic import ValidationError

from nodecore.messages import NodeMessage
from sqswatcher.intake.aws_events import InterruptionEvent, read_interruptions
from sqswatcher.intake.fields import BadMessageError, Fields, instance_id, parse, text

# Many times the largest real event.
MAX_BODY_CHARACTERS = 64 * 1024

_GROUP_EVENTS = {
    "autoscaling:EC2_INSTANCE_LAUNCH",
    "autoscaling:EC2_INSTANCE_TERMINATE",
    "autoscaling:EC2_INSTANCE_TERMINATE_ERROR",
    "EC2 Instance Launch Successful",
    "EC2 Instance Terminate Successful",
    "EC2 Instance Terminate Unsuccessful",
    "EC2 Instance-launch Lifecycle Action",
    "EC2 Instance-terminate Lifecycle Action",
    "autoscaling:EC2_INSTANCE_LAUNCHING",
    "autoscaling:EC2_INSTANCE_TERMINATING",
}
_TEST = "autoscaling:TEST_NOTIFICATION"
_LEGACY_READY = {"cfncluster:COMPUTE_READY", "parallelcluster:COMPUTE_READY"}
_LAUNCH_ERRORS = {"autoscaling:EC2_INSTANCE_LAUNCH_ERROR", "EC2 Instance Launch Unsuccessful"}


@dataclass(frozen=True)
class InstanceEvent:
    """Something has happened to an instance; or with no id, to a launch."""

    instance_id: str
    group: str | None = None
    arriving: bool = False
    """It may be ours though the ledger has not heard of it."""
    addressed: bool = False
    """It was sent to this queue on purpose, not by a rule that covers the whole account."""


@dataclass(frozen=True)
class IgnoredEvent:
    """A kind that we know, and that changes nothing."""

    group: str | None = None


def decode(
    body: str, received_at: float
) -> NodeMessage | InterruptionEvent | InstanceEvent | IgnoredEvent:
    """`received_at` is when SQS received it, in epoch seconds."""
    if len(body) > MAX_BODY_CHARACTERS:
        raise BadMessageError(f"oversized: {len(body)} characters, over {MAX_BODY_CHARACTERS}")
    fields = parse(body, "the body")
    if fields.get("Type") == "Notification":
        fields = parse(text(fields, "Message"), "the SNS envelope's Message")
    if "nodectl" in fields:
        return _node_message(fields)
    if "detail-type" in fields:
        detail = fields.get("detail")
        if not isinstance(detail, dict):
            raise BadMessageError("missing field: detail")
        kind = text(fields, "detail-type")
        if detail.get("Event") == _TEST:
            kind = _TEST
        return read_interruptions(kind, fields, received_at) or _event(kind, detail)
    for key in ("Event", "LifecycleTransition"):
        if key in fields:
            return _event(text(fields, key), fields)
    raise BadMessageError("unknown kind: it has no Event, detail-type or nodectl field")


def _event(kind: str, fields: Fields) -> InstanceEvent | IgnoredEvent:
    if kind in _GROUP_EVENTS:
        group = text(fields, "AutoScalingGroupName")
        return InstanceEvent(instance_id(fields, "EC2InstanceId"), group, addressed=True)
    if kind in _LEGACY_READY:
        return InstanceEvent(instance_id(fields, "EC2InstanceId"), addressed=True)
    if kind == "EC2 Instance State-change Notification":
        return InstanceEvent(
            instance_id(fields, "instance-id"), arriving=text(fields, "state") == "running"
        )
    if kind in _LAUNCH_ERRORS:
        return InstanceEvent("", text(fields, "AutoScalingGroupName"), addressed=True)
    if kind == _TEST:
        named = fields.get("AutoScalingGroupName")
        return IgnoredEvent(named if isinstance(named, str) else None)
    raise BadMessageError(f"unknown kind: {kind[:80]!r}")


def _node_message(fields: Fields) -> NodeMessage:
    try:
        return NodeMessage.model_validate(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        if detail["loc"] == ("nodectl",):
            raise BadMessageError("from a newer nodewatcher; upgrade the head first") from None
        problem = "missing field" if detail["type"] == "missing" else "bad field"
        raise BadMessageError(f"{problem}: {'.'.join(map(str, detail['loc']))}") from None
