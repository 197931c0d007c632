"""What the rules are given: observations of the world, and the contents of the ledger."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from functools import cached_property

from schedulers.backlog import Backlog, Resources
from schedulers.values import Job, Snapshot, Traits
from sqswatcher.rules.growth.records import PoolRecord, Stall
from sqswatcher.rules.node import Cause, Node


@dataclass(frozen=True)
class Instance:
    id: str
    state: str
    """EC2's word for it."""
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
        return self.state in ("terminated", "stopped")

    @property
    def dying(self) -> bool:
        return self.state in ("shutting-down", "stopping")


@dataclass(frozen=True)
class Member:
    pool: str
    lifecycle: str = "InService"
    protected: bool = True
    weight: int = 1

    @property
    def leaving(self) -> bool:
        return self.lifecycle.startswith("Terminat") or self.warm

    @property
    def warm(self) -> bool:
        return self.lifecycle.startswith("Warmed")

    @property
    def standby(self) -> bool:
        return self.lifecycle.endswith("Standby")

    @property
    def waiting(self) -> bool:
        """Whether a terminating hook may be holding it, on its way out or into a warm pool."""
        return self.lifecycle.endswith(("Terminating:Wait", "Warmed:Pending:Wait"))

    @property
    def counted(self) -> bool:
        """Whether it is part of the group's desired capacity."""
        return self.lifecycle.startswith(("InService", "Pending"))


@dataclass(frozen=True)
class Shape:
    """The least that an instance launched by a group will have."""

    vcpus: int
    cores: int
    memory: int
    gpus: int = 0
    weight: int = 1

    def resources(self, slots: str | int) -> Resources:
        count = slots if isinstance(slots, int) else self.cores if slots == "cores" else self.vcpus
        return Resources(count, self.memory, self.gpus)


@dataclass(frozen=True)
class FailedLaunch:
    cause: str
    age_seconds: float


@dataclass(frozen=True)
class Group:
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
class Hook:
    name: str
    timeout_seconds: float
    limit_seconds: float
    """How long AWS lets heartbeats keep it alive."""


@dataclass(frozen=True)
class Notice:
    """Word that AWS will, or may, end an instance."""

    instance_id: str
    cause: Cause
    event: str
    """Tells apart several of one cause. A later word on the same event replaces an earlier one."""
    issued_at: float
    """Epoch seconds by AWS's clock."""
    deadline: float | None = None
    expires_at: float | None = None
    """An instance that still runs then has outlived the notice."""
    cancelled: bool = False
    doubt: str | None = None
    """Why it may come from neither AWS nor the node itself."""


@dataclass(frozen=True)
class Checkup:
    """EC2's status checks of one instance, and its scheduled events."""

    impaired: bool = False
    events: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Cloud:
    groups: Mapping[str, Group]
    """By pool; only those that carry our tag."""
    members: Mapping[str, Member]
    instances: Mapping[str, Instance]
    """Our VPC's instances and every one that we know of. Absent means too new or long gone."""
    disowned: tuple[str, ...] = ()
    """Why each of the other configured groups is not ours."""
    clock_lag: float = 0
    """How far the head's clock is behind AWS's."""
    hooks: Mapping[str, tuple[Hook, ...]] = field(default_factory=dict)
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


class Answer(Enum):
    """The result of connecting to the scheduler's daemon on a host."""

    ANSWERS = auto()
    REFUSES = auto()
    """A machine is there, but the daemon is not."""
    SILENT = auto()
    UNKNOWN = auto()

    @property
    def no_daemon(self) -> bool:
        return self in (Answer.REFUSES, Answer.SILENT)


@dataclass(frozen=True)
class World:
    now: float
    scheduler: Snapshot
    traits: Traits
    cloud: Cloud
    cloud_read_at: float
    scheduler_read_at: float
    """When each read began. Whatever happened later may be missing from it."""
    head: frozenset[str] = frozenset()
    """The head node's own short name and addresses."""
    addresses: Mapping[str, str] = field(default_factory=dict)
    """Of hosts that are not yet matched to an instance."""
    unresolved: frozenset[str] = frozenset()
    """Those of them whose lookup failed, as opposed to finding no such name."""
    names: Mapping[str, str] = field(default_factory=dict)
    """For instances that have no host yet, a name that resolves."""
    answers: Mapping[str, Answer] = field(default_factory=dict)
    """By host; only those that this pass has asked for."""
    checkups: Mapping[str, Checkup] | None = None
    """By instance; only those with something to tell. None if this pass has not read them."""
    backlog: Backlog | None = None
    """None if it was not read."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """By pool; only where jobs wait, and the pool may grow."""
    head_warning: str | None = None
    """Something about the head that may keep nodes from joining."""
    removed_groups: Mapping[str, RemovedGroup | None] = field(default_factory=dict)
    """By name; only those that this pass has read. None if it is gone, or no longer ours."""

    @property
    def unreadable(self) -> tuple[str, ...]:
        """A sentence for each of the scheduler's records that is skipped, and is no host's."""
        return (*self.scheduler.unreadable, *(self.backlog.unreadable if self.backlog else ()))


@dataclass(frozen=True)
class Report:
    """The latest word of a node's watcher."""

    instance_id: str
    boot_id: str
    sequence: int
    sent_at: float
    active_at: float
    heartbeat_seconds: float
    jobs: int = 0
    logins: int = 0
    hold: bool = False
    notices: tuple[Notice, ...] = ()
    booted_at: float | None = None
    """Epoch seconds by the head's clock."""
    uptime_seconds: float | None = None
    former_boots: tuple[str, ...] = ()
    doubted: bool = False
    start_problem: str = ""
    job_numbers: tuple[str, ...] | None = None

    @property
    def activity(self) -> tuple[bool, bool, bool]:
        return self.jobs > 0, self.logins > 0, self.hold


class Purpose(StrEnum):
    PROBE = auto()
    JOIN = "join_command"
    FAREWELL = "before_terminate"
    CONSOLE = auto()
    """To fetch its console output from EC2, which is the one visit made without SSH."""


class Reception(StrEnum):
    """How a visit ended."""

    DONE = auto()
    FAILED = auto()
    """A machine is there, but the work was not done."""
    UNABLE = auto()
    """Something on the head is wrong, such as its key."""
    SILENT = auto()


@dataclass(frozen=True)
class VisitResult:
    reception: Reception
    detail: str = ""
    output: str = ""


@dataclass(frozen=True)
class Visit:
    """The latest SSH connection to a node for one purpose. It is recorded before it is made."""

    node_id: int
    purpose: Purpose
    began_at: float
    limit_seconds: float
    answered_before: bool = False
    ended_at: float | None = None
    reception: Reception | None = None
    detail: str = ""
    output: str = ""
    command: str | None = None


@dataclass(frozen=True)
class HeldJob:
    """A job that we requeued with a hold, because its old run may have outlasted the requeue."""

    run: Job
    hosts: Mapping[str, str | None]
    """Where the old run may live, with the instance of each."""
    since: float


@dataclass(frozen=True)
class Books:
    nodes: Mapping[int, Node]
    """All but those that were gone before this pass."""
    next_id: int
    created_at: float
    """Epoch seconds."""
    terminated: Mapping[str, str | None] = field(default_factory=dict)
    """Instances lately seen terminated, and their hosts. A stale read cannot bring one back."""
    unsettled: frozenset[int] = frozenset()
    """Nodes with evicted jobs whose fate the scheduler has yet to show."""
    reports: Mapping[str, Report] = field(default_factory=dict)
    notices: Mapping[str, Sequence[Notice]] = field(default_factory=dict)
    """By instance; those that came as AWS's events. A watcher's are in its report."""
    visits: Mapping[tuple[int, Purpose], Visit] = field(default_factory=dict)
    pools: Mapping[str, PoolRecord] = field(default_factory=dict)
    stalls: Mapping[str, Stall] = field(default_factory=dict)
    held_jobs: Mapping[str, HeldJob] = field(default_factory=dict)
    timers: Mapping[str, float] = field(default_factory=dict)
    """Since when each condition has lasted that raises an alert if it lasts too long."""
    static_hosts: frozenset[str] = frozenset()
    """The short names of those that `nodectl add` added."""
    observed_at: float | None = None
    """When both the scheduler and AWS were last read."""
    blind_seconds: float = 0
    """For how long before that nobody had watched."""
    passed_at: float | None = None
    """When the daemon, as opposed to `nodectl`, last finished a pass."""
    intake_since: float | None = None
    intake_until: float | None = None
    """The span for which the queue is known to have been kept empty."""
    paused: str | None = None
    """By whom and why."""
    restored: bool = False
    """It is a backup, and no operator has resumed since it was put in place."""

    def with_nodes(self, changed: Iterable[Node]) -> "Books":
        return replace(self, nodes={**self.nodes, **{node.id: node for node in changed}})
