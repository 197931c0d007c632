"""The changes that we ask of Auto Scaling."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from botocore.exceptions import ClientError

from nodecore.aws import AwsError, aws_errors
from sqswatcher.adapters.clients import Clients, chunks

PROTECT_BATCH = 50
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
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def terminate(self, instance_id: str, *, decrement: bool) -> Reply:
        try:
            with aws_errors(f"terminate {instance_id}"):
                self._clients.autoscaling_once.terminate_instance_in_auto_scaling_group(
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
                    self._clients.autoscaling_once.set_instance_protection(
                        AutoScalingGroupName=group, InstanceIds=batch, ProtectedFromScaleIn=True
                    )
            except AwsError as error:
                failures |= dict.fromkeys(batch, str(error.__cause__))
        return failures

    def set_desired(self, group: str, capacity: int) -> None:
        with aws_errors(f"set the desired capacity of {group} to {capacity}"):
            self._clients.autoscaling.set_desired_capacity(
                AutoScalingGroupName=group, DesiredCapacity=capacity, HonorCooldown=False
            )

    def suspend_launches(self, group: str, suspend: bool) -> None:
        client = self._clients.autoscaling
        with aws_errors(f"{'suspend' if suspend else 'resume'} the launches of {group}"):
            call = client.suspend_processes if suspend else client.resume_processes
            call(AutoScalingGroupName=group, ScalingProcesses=["Launch"])

    def keep_hook_alive(self, group: str, hook: str, instance_id: str) -> None:
        with _while_active(f"keep the lifecycle hook {hook} of {instance_id} alive"):
            self._clients.autoscaling.record_lifecycle_action_heartbeat(
                AutoScalingGroupName=group, LifecycleHookName=hook, InstanceId=instance_id
            )

    def complete_hook(self, group: str, hook: str, instance_id: str) -> None:
        with _while_active(f"complete the lifecycle hook {hook} of {instance_id}"):
            self._clients.autoscaling.complete_lifecycle_action(
                AutoScalingGroupName=group,
                LifecycleHookName=hook,
                InstanceId=instance_id,
                LifecycleActionResult="CONTINUE",
            )


@contextmanager
def _while_active(attempt: str) -> Iterator[None]:
    """A hook that is already over is no failure, which makes its calls safe to repeat."""
    try:
        with aws_errors(attempt):
            yield
    except AwsError as error:
        if "No active Lifecycle Action" not in str(error):
            raise


def _judge(error: ClientError) -> Reply:
    body = error.response.get("Error", {})
    code, message = body.get("Code", ""), body.get("Message", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    # An instance that has left the group is dealt with by the next read.
    if any(word in code for word in _PASSING) or "No managed instance" in message:
        return Reply(Result.DEFERRED, f"{code}: {message}")
    return Reply(Result.REFUSED if 400 <= status < 500 else Result.UNKNOWN, f"{code}: {message}")
