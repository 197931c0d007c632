"""The two changes that we ask of Auto Scaling."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

import boto3
from botocore.exceptions import ClientError

from nodecore.aws import AwsError, aws_errors, limits
from sqswatcher.adapters.cloud import chunks

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient

PROTECT_BATCH = 50
# With the time to connect, this keeps a call within the rules' SETTLE_SECONDS.
READ_SECONDS = 7
_PASSING = ("Throttl", "RequestLimit", "ScalingActivityInProgress", "ResourceContention", "Expired")


class Result(Enum):
    ACCEPTED = auto()
    DEFERRED = auto()
    """Not done, for a reason that will pass."""
    REFUSED = auto()
    UNKNOWN = auto()
    """It may or may not have been done."""


@dataclass(frozen=True)
class Reply:
    result: Result
    detail: str = ""


class Scaling:
    def __init__(self, session: boto3.Session) -> None:
        self._session = session

    @cached_property
    def _client(self) -> "AutoScalingClient":
        # One attempt only: terminating has no client token, so a blind repeat might lower the
        # desired capacity twice.
        config = limits(read_seconds=READ_SECONDS, attempts=1)
        return self._session.client("autoscaling", config=config)

    def terminate(self, instance_id: str, *, decrement: bool) -> Reply:
        try:
            with aws_errors(f"terminate {instance_id}"):
                self._client.terminate_instance_in_auto_scaling_group(
                    InstanceId=instance_id, ShouldDecrementDesiredCapacity=decrement
                )
        except AwsError as error:
            cause = error.__cause__
            return (
                _judge(cause)
                if isinstance(cause, ClientError)
                else Reply(Result.UNKNOWN, str(cause))
            )
        return Reply(Result.ACCEPTED)

    def protect(self, group: str, instance_ids: Collection[str]) -> dict[str, str]:
        """Protect instances from scale-in. Returns the cause for each that failed."""
        failures: dict[str, str] = {}
        for batch in chunks(instance_ids, PROTECT_BATCH):
            try:
                with aws_errors("set scale-in protection"):
                    self._client.set_instance_protection(
                        AutoScalingGroupName=group, InstanceIds=batch, ProtectedFromScaleIn=True
                    )
            except AwsError as error:
                failures |= dict.fromkeys(batch, str(error.__cause__))
        return failures


def _judge(error: ClientError) -> Reply:
    body = error.response.get("Error", {})
    code, message = body.get("Code", ""), body.get("Message", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    # An instance that has left the group is dealt with by the next read.
    if any(word in code for word in _PASSING) or "No managed instance" in message:
        return Reply(Result.DEFERRED, f"{code}: {message}")
    return Reply(Result.REFUSED if 400 <= status < 500 else Result.UNKNOWN, f"{code}: {message}")
