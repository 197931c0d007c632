"""Work done for one node outside a pass: an SSH command, or fetching console output."""

from dataclasses import dataclass
from enum import StrEnum, auto


class TaskKind(StrEnum):
    PROBE = auto()
    JOIN = "join_command"
    BEFORE_TERMINATE = "before_terminate"
    CONSOLE = auto()
    """Fetch the console output from EC2. This is the only kind of task that does not use SSH."""


class TaskStatus(StrEnum):
    """How a remote task ended."""

    DONE = auto()
    FAILED = auto()
    """The task failed, but nothing suggests that the machine is down."""
    LOCAL_ERROR = "unable"
    """A problem on the head, such as an unusable SSH key."""
    NO_RESPONSE = "silent"


@dataclass(frozen=True)
class RemoteTaskResult:
    status: TaskStatus
    detail: str = ""
    output: str = ""


@dataclass(frozen=True)
class RemoteTask:
    """A node's latest remote task of one kind. It is recorded before it starts."""

    node_id: int
    kind: TaskKind
    began_at: float
    limit_seconds: float
    answered_before: bool = False
    ended_at: float | None = None
    status: TaskStatus | None = None
    detail: str = ""
    output: str = ""
    command: str | None = None
