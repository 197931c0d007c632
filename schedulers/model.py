"""The values that cross the `Scheduler` protocol."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

_HOST_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)


def is_host_name(text: str) -> bool:
    """Whether a name is safe on a command line: no option, wildcard or list separator."""
    return _HOST_NAME.fullmatch(text) is not None and text.upper() != "ALL"


def job_number(job_id: str) -> str:
    """For a task, the number of its whole array."""
    return re.split(r"[._+]", job_id)[0]


class SchedulerError(Exception):
    """The scheduler could not be read or reached. A change in progress may have been applied."""


@dataclass(frozen=True)
class Capabilities:
    """The ways in which schedulers differ that a caller must allow for."""

    daemon_port: int
    """Where the scheduler's daemon listens on a compute host."""
    registers_itself: bool = False
    """A new host's daemon adds the host, so there is nothing to add for it."""
    fence_durable_seconds: float = 0
    """How old a fence must be before a crash of the master cannot lose it."""
    cancels_reservations: bool = True
    """Whether `evict` can clear a reservation. If not, it must be waited out."""
    release_command: str = ""
    """Followed by a job's id, how a person lifts the hold that `evict` has put on it."""
    resume_command: str = ""
    """With {host} in it, how a person brings back a host that the scheduler has given up on."""


@dataclass(frozen=True)
class Job:
    """One run of a job or array task. A rerun has the same id and a later start."""

    id: str
    owner: str = field(compare=False)
    started_at: float | None
    """Epoch seconds by the master's clock."""
    delivered: bool = field(default=True, compare=False)
    """False while the master is still trying to hand it to the host."""
    completing: bool = field(default=False, compare=False)
    """It has ended or been cancelled, and the master waits for the host to clean up."""

    @property
    def number(self) -> str:
        return job_number(self.id)


class QueueState(Enum):
    """One way by which jobs reach a host, such as a Grid Engine queue instance."""

    OPEN = auto()
    CLOSED = auto()
    """The scheduler does not record by whom, so the caller must remember what it closed."""
    OURS = auto()
    THEIRS = auto()


@dataclass(frozen=True)
class Host:
    name: str
    reachable: bool
    """The master's opinion. It lags a death by minutes, and is false after a master's restart."""
    attached: bool
    queues: Mapping[str, QueueState] = field(default_factory=dict)
    jobs: tuple[Job, ...] = ()
    """Every job that holds a slot here, whatever its state."""
    reservations: tuple[str, ...] = ()
    """Those that need it running. Maintenance that has yet to begin does not."""
    address: str | None = None
    """What the master calls it at, where that is not its name."""
    note: str | None = None
    """Why it is out of service, in the words of whoever took it out."""
    placeholder: bool = False
    """Purged as far as it can be: the configuration, a job or a reservation keeps the name."""
    read_error: str | None = None
    """Why this record cannot be trusted. Nothing may be concluded from a host that has one."""

    @property
    def open_queues(self) -> frozenset[str]:
        return frozenset(
            name for name, queue_state in self.queues.items() if queue_state is QueueState.OPEN
        )

    @property
    def fenced(self) -> bool:
        return not self.read_error and not self.open_queues

    @property
    def empty(self) -> bool:
        return not (self.read_error or self.jobs or self.reservations)

    @property
    def closed_queues(self) -> frozenset[str]:
        return frozenset(self.queues) - self.open_queues

    def our_fence(self, remembered: Collection[str]) -> frozenset[str]:
        """The closed gates that are the caller's, given those that it remembers closing."""
        return frozenset(
            name
            for name, queue_state in self.queues.items()
            if queue_state is QueueState.OURS
            or (queue_state is QueueState.CLOSED and name in remembered)
        )

    def foreign_fence(self, remembered: Collection[str]) -> frozenset[str]:
        return self.closed_queues - self.our_fence(remembered)


@dataclass(frozen=True)
class Snapshot:
    hosts: Mapping[str, Host]
    needs_cleanup: bool = False
    """An earlier change left a temporary record that can now go. Any `purge` removes it."""
    pending_count: int = 0
    """How many entries the queue of waiting jobs has."""
    held: frozenset[str] = frozenset()
    """The numbers of waiting jobs that have a hold, if the scheduler's `evict` holds any."""
    unreadable: tuple[str, ...] = ()
    """A sentence for each record that could not be read, and is no host's `problem`."""


@dataclass(frozen=True)
class ChangeResult:
    """The result of a change, judged by reading back and never by exit status."""

    snapshot: Snapshot
    """Taken after the change."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """Hosts that are not as asked, each with the cause and, where known, the remedy."""


@dataclass(frozen=True)
class NewHost:
    name: str
    pool: str
    """The backend finds its own options for the host under this name."""
    slots: int = 1
    address: str | None = None
    reused: bool = False
    """Any record under this name is a former machine's."""
    memory: int | None = None
    """MiB."""
    gpus: int = 0


DetachUndo = Mapping[str, Sequence[str]]
"""What `restore` needs to undo `detach` for one host. Opaque to the caller, and fit for JSON."""


@dataclass(frozen=True)
class EvictionRequest:
    """What to clear from one fenced host."""

    host: str
    jobs: tuple[Job, ...]
    reservations: tuple[str, ...] = ()
    host_is_dead: bool = False
    """Nothing runs there, so nothing will confirm that a job has been killed."""
    jobs_are_dead: bool = False
    """The host lives, but these jobs' processes there are known to have ended."""


class JobOutcome(StrEnum):
    REQUEUED = auto()
    DELETED = auto()
    CONTINUED = auto()
    """It was allowed to outlive one of its hosts."""
    UNTOUCHED = auto()
    """It stayed or ended by itself: this withdraws an earlier announcement."""


@dataclass(frozen=True)
class JobEviction:
    host: str
    job: Job
    fate: JobOutcome
    note: str = ""
    state_before: str = ""
    """The backend's own, for `settle`."""
    live_hosts: tuple[str, ...] = ()
    """Where its old run may outlast the requeue. If anywhere, the job is held until `release`."""


EvictionRecorder = Callable[[Sequence[JobEviction]], None]
"""Told each job's fate before it is carried out. If it raises, nothing more is done."""
