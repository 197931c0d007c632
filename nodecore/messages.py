"""The message that nodewatcher sends to the head through SQS.

Messages carry durations, not clock times, because the node's and the head's clocks may disagree.
The head must be able to read messages from every older nodewatcher, so fields may be added, with
defaults, but never changed or removed.
"""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MAX_PROBLEM = 2000
MAX_JOB_NUMBERS = 1000


def is_instance_id(text: str) -> bool:
    return re.fullmatch(r"i-[0-9a-f]{8,32}", text) is not None


def _instance_id(text: str) -> str:
    if not is_instance_id(text):
        raise ValueError("not an instance id")
    return text


InstanceId = Annotated[str, AfterValidator(_instance_id)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
JobNumber = Annotated[str, Field(pattern=r"^[0-9]{1,20}$")]
DurationSeconds = Annotated[float, Field(ge=0, le=1e10)]


class NodeNotice(BaseModel):
    """An interruption notice that the metadata service has published for this instance."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    kind: Annotated[str, Field(max_length=32)]
    """spot, rebalance or maintenance. The head ignores kinds that it does not know."""
    seconds_left: Annotated[float, Field(ge=-1e10, le=1e10)] | None = None
    """Time until the event kills the instance's jobs. None if there is no such deadline."""


class NodeMessage(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    nodectl: Literal[1]
    """The format version. This key also identifies the message as nodewatcher's."""
    kind: Literal["ready", "status"]
    cluster: str
    instance_id: InstanceId
    boot_id: Annotated[str, Field(max_length=64)]
    sequence: Count
    """Increases with each message within one boot, even if nodewatcher restarts."""
    jobs: Count
    job_numbers: Annotated[tuple[JobNumber, ...], Field(max_length=MAX_JOB_NUMBERS)] | None = None
    """The numbers of all jobs on the node, or None if they are not all known."""
    logins: Count
    hold: bool
    quiet_seconds: DurationSeconds
    """Time since nodewatcher last saw a job, a login or the hold file, or since it started."""
    heartbeat_seconds: DurationSeconds
    uptime_seconds: DurationSeconds | None = None
    start_problem: Annotated[str, Field(max_length=MAX_PROBLEM)] = ""
    """The last exit status and output of `start_command`, while the scheduler's daemon is down."""
    notices: Annotated[tuple[NodeNotice, ...], Field(max_length=16)] | None = None
    """None until the metadata service has been read."""
