"""Waiting jobs, and the room that hosts have for them, in terms that every scheduler shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

UNLIMITED = 1 << 60
"""The amount of something that the scheduler does not count."""


class Resources(NamedTuple):
    slots: int = 0
    memory: int = 0
    """MiB."""
    gpus: int = 0


NOTHING = Resources()


class ResourceRequest(NamedTuple):
    """What one job or array task takes: equal parts, each of which must fit on one node."""

    each: Resources
    parts: int = 1
    per_node: Resources = NOTHING
    """Taken once on every node that has a part."""
    min_nodes: int = 1
    max_nodes: int | None = None
    least_memory: int = 0
    """The MiB that a node must have in all, though the job takes none from others."""
    exclusive: bool = False
    wants: tuple[tuple[str, ...], ...] = ()
    """Shell patterns. A node needs a label that matches one from each group."""
    licences: tuple[tuple[str, float], ...] = ()

    @property
    def least_parts(self) -> int:
        """How many parts a node must take to be of use."""
        return -(-self.parts // (self.max_nodes or self.parts))

    def on_one_node(self, parts: int) -> Resources:
        return Resources(*(a * parts + b for a, b in zip(self.each, self.per_node, strict=True)))

    def simplified(self) -> "ResourceRequest":
        """A job that must be on one node is a single part."""
        if self.parts > 1 and self.max_nodes != 1:
            return self
        whole = self.on_one_node(self.parts)
        return self._replace(each=whole, parts=1, per_node=NOTHING, min_nodes=1, max_nodes=None)


class PendingReason(NamedTuple):
    """Why no new node could start a job."""

    code: str
    text: str


def not_understood(what: str) -> PendingReason:
    return PendingReason("not_understood", f"nodectl cannot tell which node would satisfy {what}")


DEPENDENT = PendingReason("dependent", "it waits for another job")
ERRORED = PendingReason("errored", "it is in an error state")
FUTURE = PendingReason("future", "its start time has not come")
HELD = PendingReason("job_held", "it is held")
RESERVED = PendingReason("in_reservation", "it can run only in its reservation")
THROTTLED = PendingReason("throttled", "its array already runs as many tasks as it may")


class PendingJob(NamedTuple):
    """A waiting job, or some waiting tasks of an array."""

    id: str
    owner: str
    need: ResourceRequest | PendingReason
    tasks: int = 1


class HostCapacity(NamedTuple):
    free: Resources
    memory: int
    """MiB in all."""
    labels: frozenset[str]
    """Such as "partition all". They are shown to people."""
    idle: bool


@dataclass(frozen=True)
class PendingJobs:
    requests: Sequence[PendingJob] = ()
    """In the order in which the scheduler would start them."""
    rooms: Mapping[str, HostCapacity] = field(default_factory=dict)
    """By host, whether or not it is fenced or reachable."""
    labels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """What a new host of each pool would have."""
    licences: Mapping[str, float] = field(default_factory=dict)
    """How many of each are free."""
    needing_retry: frozenset[str] = frozenset()
    """Jobs that the scheduler gave up on when no host fitted them. See `Scheduler.retry_jobs`."""
    unreadable: tuple[str, ...] = ()
    """A sentence for each record that could not be read, and is no request."""


def throttled(request: PendingJob, allowance: int | None) -> list[PendingJob]:
    """Split an array's waiting tasks into those that may start and those that may not."""
    if allowance is None or allowance >= request.tasks:
        return [request]
    held_back = request._replace(need=THROTTLED, tasks=request.tasks - max(0, allowance))
    return [request._replace(tasks=allowance), held_back] if allowance > 0 else [held_back]


def count_tasks(ranges: str) -> int:
    """The number of tasks in a list such as 1,4-20:2. Raises ValueError."""
    total = 0
    for part in ranges.split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        total += len(range(int(first), int(last or first) + 1, int(step or 1)))
    return total
