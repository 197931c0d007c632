"""The fields that nodectl reads in AWS's messages. All others are ignored."""

from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

from nodecore.messages import InstanceId
from sqswatcher.intake.validation import JsonObject


def _epoch_seconds(parse: Callable[[str], datetime]) -> BeforeValidator:
    def convert(text: Any) -> float | None:
        if not text:
            return None
        try:
            when = parse(text)
            return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        except (AttributeError, OverflowError, TypeError, ValueError):
            raise ValueError("not a time") from None

    return BeforeValidator(convert)


class SnsEnvelope(BaseModel):
    message: str = Field(alias="Message")


class Notification(BaseModel):
    """A notification from Auto Scaling itself, or from a ParallelCluster 2 node."""

    kind: str = Field(validation_alias=AliasChoices("Event", "LifecycleTransition"))


class EventBridgeEvent(BaseModel):
    detail: JsonObject
    kind: str = Field(alias="detail-type")


class EventTime(BaseModel):
    time: Annotated[float | None, _epoch_seconds(datetime.fromisoformat)] = None


class GroupDetail(BaseModel):
    group: str = Field(alias="AutoScalingGroupName")


class MemberDetail(GroupDetail):
    instance_id: InstanceId = Field(alias="EC2InstanceId")


class ComputeReadyDetail(BaseModel):
    instance_id: InstanceId = Field(alias="EC2InstanceId")


class InstanceDetail(BaseModel):
    instance_id: InstanceId = Field(alias="instance-id")


class StateChangeDetail(InstanceDetail):
    state: str


class SpotDetail(InstanceDetail):
    action: Any = Field(None, alias="instance-action")


class HealthEntity(BaseModel):
    value: Any = Field(None, alias="entityValue")
    status: Any = None


class HealthScope(BaseModel):
    entities: list[HealthEntity] = Field([], alias="affectedEntities")


class HealthDetail(BaseModel):
    start: Annotated[float, _epoch_seconds(parsedate_to_datetime)] = Field(alias="startTime")
    end: Annotated[float, _epoch_seconds(parsedate_to_datetime)] = Field(0, alias="endTime")
    type_code: str = Field(alias="eventTypeCode")
    arn: str = Field(alias="eventArn")
    status: Any = Field(None, alias="statusCode")
