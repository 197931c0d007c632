"""Work that is done for one node outside a pass: an SSH command, or fetching console output."""

from dataclasses import dataclass
from enum import StrEnum, auto


class TaskKind(StrEnum):
    PROBE = auto()
    JOIN = "join_command"
    BEFORE_TERMINATE = "before_terminate"
    CONSOLE = auto()
    """To fetch its console output from EC2, which is the one visit made without SSH."""


class TaskStatus(StrEnum):
    """How a visit ended."""

    DONE = auto()
    FAILED = auto()
    """A machine is there, but the work was not done."""
    LOCAL_ERROR = "unable"
    """Something on the head is wrong, such as its key."""
    NO_RESPONSE = "silent"


@dataclass(frozen=True)
class RemoteTaskResult:
    status: TaskStatus
    detail: str = ""
    output: str = ""


@dataclass(frozen=True)
class RemoteTask:
    """The latest SSH connection to a node for one purpose. It is recorded before it is made."""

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
