"""What a node tells the head.

Messages carry durations, not clock times, since the two clocks may disagree. A head reads every
older version: fields may be added, with defaults, but never changed or removed.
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
Span = Annotated[float, Field(ge=0, le=1e10)]


class NodeNotice(BaseModel):
    """Something that the metadata service has announced for this instance."""

    model_config = ConfigDict(frozen=True, extra="ignore")

    kind: Annotated[str, Field(max_length=32)]
    """spot, rebalance or maintenance. A head skips any kind that it does not know."""
    seconds_left: Annotated[float, Field(ge=-1e10, le=1e10)] | None = None
    """Until AWS ends the instance's jobs, if it will."""


class NodeMessage(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    nodectl: Literal[1]
    """The format's version, and the mark by which it is recognised."""
    kind: Literal["ready", "status"]
    cluster: str
    instance_id: InstanceId
    boot_id: Annotated[str, Field(max_length=64)]
    sequence: Count
    """Grows within one boot, even across restarts of the watcher."""
    jobs: Count
    job_numbers: Annotated[tuple[JobNumber, ...], Field(max_length=MAX_JOB_NUMBERS)] | None = None
    """Of every job there, or None if they are not all known."""
    logins: Count
    hold: bool
    quiet_seconds: Span
    """How long the watcher has seen no job, login or hold file."""
    heartbeat_seconds: Span
    uptime_seconds: Span | None = None
    start_problem: Annotated[str, Field(max_length=MAX_PROBLEM)] = ""
    """How `start_command` last ended, and what it printed, while the daemon is not running."""
    notices: Annotated[tuple[NodeNotice, ...], Field(max_length=16)] | None = None
    """None until the metadata service has been read."""
