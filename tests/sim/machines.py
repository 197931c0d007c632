"""What is really so: the machines, and the jobs' processes on them."""

from dataclasses import dataclass, field

SLOTS = 4


@dataclass(eq=False)
class Task:
    id: str
    seconds: float
    rerun: bool = True
    slots: int = 1
    nodes: int = 1
    held: bool = False
    hosts: tuple = ()
    """Where the scheduler believes that it runs."""
    started_at: float = 0
    undelivered: set = field(default_factory=set)
    """The hosts to which the master is still trying to hand it."""
    starts: int = 0

    @property
    def number(self):
        return self.id.partition(".")[0]


@dataclass(eq=False)
class Machine:
    id: str | None
    """None for one that is no instance."""
    address: str
    launched_at: float
    ready_at: float
    group: object = None
    """None if it is not ours."""
    state: str = "running"
    ends_at: float | None = None
    """When it will have finished shutting down."""
    booted_at: float = 0
    boots: int = 1
    linked: bool = True
    daemon: bool = False
    daemon_broken: bool = False
    login_since: float | None = None
    quiet_since: float = 0
    spot_at: float | None = None
    processes: dict = field(default_factory=dict)
    """For each task, when it will end."""
    results: list = field(default_factory=list)
    """Tasks that have ended, of which the master has yet to hear."""
    old_runs: dict = field(default_factory=dict)
    """Those of the processes that the master has requeued, and when it will have them killed."""
    deadline: float | None = None
    """From when an operator's standing order lets its jobs be ended."""
    asked: bool = False
    """An operator has ordered it terminated."""
    held_until: float = 0
    scaled_in: bool = False
    has_served: bool = False
    """nodectl has seen it in service, as its scale-in protection shows."""
    heard_at: float = 0
    """When the master last heard from it."""
    impaired: bool = False
    """EC2's checks notice when it is cut off."""
    told: tuple = (None, 0, False)
    """Its watcher's last report: what it said, when, and whether that was lost."""
    cut_off_at: float | None = None
    """When it was last without its link."""
    decrements: int = 0

    @property
    def name(self):
        return f"ip-{self.address.replace('.', '-')}"

    @property
    def managed(self):
        return self.group is not None

    @property
    def live_tasks(self):
        return [task for task in self.processes if task not in self.old_runs]

    @property
    def powered(self):
        return self.state in ("running", "shutting-down")

    @property
    def answers(self):
        return self.powered and self.linked and self.daemon

    def start(self, task, now):
        self.processes[task] = now + task.seconds
        task.starts += 1
        task.undelivered.discard(self.name)

    def lose_power(self):
        self.processes.clear()
        self.results.clear()
        self.old_runs.clear()
        self.daemon, self.login_since = False, None
