"""What EC2 and Auto Scaling show."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import TypeVar

from schedulers.model import Job
from schedulers.pending import Resources
from sqswatcher.model.interruption import InterruptionNotice


class InstanceState(StrEnum):
    """The values are what `status` shows."""

    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    SHUTTING_DOWN = "shutting-down"
    TERMINATED = "terminated"
    UNKNOWN = "unknown"


class MemberState(Enum):
    """An instance's place in its Auto Scaling group."""

    STARTING = auto()
    IN_SERVICE = auto()
    STANDBY = auto()
    TERMINATING = auto()
    TERMINATING_IN_HOOK = auto()
    WARM = auto()
    ENTERING_WARM_POOL_IN_HOOK = auto()
    LEAVING_WARM_POOL_IN_HOOK = auto()
    """It is being terminated straight from the warm pool, so it runs no job."""
    OTHER = auto()
    """Being detached, for example."""


@dataclass(frozen=True)
class Instance:
    id: str
    state: InstanceState
    launched_at: float
    """Epoch seconds by AWS's clock. Starting a stopped instance renews it."""
    name: str | None = None
    address: str | None = None
    vcpus: int | None = None
    cores: int | None = None
    pool: str | None = None
    """From its Auto Scaling tag, which outlasts its membership."""
    memory: int | None = None
    """MiB."""
    gpus: int = 0

    @property
    def dead(self) -> bool:
        return self.state in (InstanceState.TERMINATED, InstanceState.STOPPED)

    @property
    def dying(self) -> bool:
        return self.state in (InstanceState.SHUTTING_DOWN, InstanceState.STOPPING)


@dataclass(frozen=True)
class PoolMember:
    pool: str
    state: MemberState = MemberState.IN_SERVICE
    protected: bool = True
    weight: int = 1

    @property
    def in_service(self) -> bool:
        return self.state is MemberState.IN_SERVICE

    @property
    def leaving(self) -> bool:
        return self.warm or self.state in (MemberState.TERMINATING, MemberState.TERMINATING_IN_HOOK)

    @property
    def warm(self) -> bool:
        return self.state in (
            MemberState.WARM,
            MemberState.ENTERING_WARM_POOL_IN_HOOK,
            MemberState.LEAVING_WARM_POOL_IN_HOOK,
        )

    @property
    def standby(self) -> bool:
        return self.state is MemberState.STANDBY

    @property
    def held_by_hook(self) -> bool:
        """Whether a terminating hook may be holding it, on its way out or into a warm pool."""
        return self.state in (
            MemberState.TERMINATING_IN_HOOK,
            MemberState.ENTERING_WARM_POOL_IN_HOOK,
            MemberState.LEAVING_WARM_POOL_IN_HOOK,
        )

    @property
    def counts_toward_desired(self) -> bool:
        """Whether it is part of the group's desired capacity."""
        return self.state in (MemberState.STARTING, MemberState.IN_SERVICE)


def counted_capacity(
    members: Mapping[str, PoolMember], excluding: Container[str] = ()
) -> Counter[str]:
    """By pool, how much of the desired capacity is filled, in the group's units."""
    counted = Counter[str]()
    for instance_id, member in members.items():
        if member.counts_toward_desired and instance_id not in excluding:
            counted[member.pool] += member.weight
    return counted


CountT = TypeVar("CountT", int, int | None)


def slot_count(setting: str | int, vcpus: CountT, cores: CountT) -> CountT:
    """Applies a pool's `slots` setting to a machine."""
    if isinstance(setting, int):
        return setting
    return cores if setting == "cores" else vcpus


@dataclass(frozen=True)
class InstanceSpec:
    """The least that an instance launched by a group will have."""

    vcpus: int
    cores: int
    memory: int
    gpus: int = 0
    weight: int = 1

    def resources(self, slots: str | int) -> Resources:
        return Resources(slot_count(slots, self.vcpus, self.cores), self.memory, self.gpus)


@dataclass(frozen=True)
class FailedLaunch:
    cause: str
    age_seconds: float


@dataclass(frozen=True)
class PoolCapacity:
    minimum: int
    desired: int
    maximum: int = 0
    launch_suspended: bool = False
    failed_launch: FailedLaunch | None = None
    """Its latest activity, if that failed and the group is still short."""


@dataclass(frozen=True)
class RemovedGroup:
    """A group that still carries our tag, though the settings no longer name it."""

    protected: tuple[str, ...]
    """The instances that are protected from scale-in."""
    launch_suspended: bool


@dataclass(frozen=True)
class LifecycleHook:
    name: str
    timeout_seconds: float
    limit_seconds: float
    """How long AWS lets heartbeats keep it alive."""


@dataclass(frozen=True)
class InstanceStatus:
    """EC2's status checks of one instance, and its scheduled events."""

    impaired: bool = False
    events: tuple[InterruptionNotice, ...] = ()


@dataclass(frozen=True)
class CloudSnapshot:
    groups: Mapping[str, PoolCapacity]
    """By pool; only those that carry our tag."""
    members: Mapping[str, PoolMember]
    instances: Mapping[str, Instance]
    """Our VPC's instances and every one that we know of. Absent means too new or long gone."""
    group_errors: tuple[str, ...] = ()
    """Why each of the other configured groups is not ours."""
    clock_lag: float = 0
    """How far the head's clock is behind AWS's."""
    hooks: Mapping[str, tuple[LifecycleHook, ...]] = field(default_factory=dict)
    """Our terminating hooks, for the pools where a member waits. Absent means unknown."""

    @cached_property
    def unlisted(self) -> set[str]:
        """Members that EC2 does not list yet, and so could have any name."""
        return self.members.keys() - self.instances.keys()

    def predates(self, job: Job, instance: Instance) -> bool:
        """Whether a job clearly began before an instance was launched, and so cannot be on it."""
        # Both times are in whole seconds. If our clock is slow, the instance's own jobs look older.
        launched_at = instance.launched_at - self.clock_lag
        return job.started_at is not None and job.started_at + 1 <= launched_at
