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
    delivered: bool = False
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
    ours: bool = True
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
    undelivered: list = field(default_factory=list)
    excused: bool = False
    """An operator has said that its jobs may be ended."""
    asked: bool = False
    """An operator has ordered it terminated."""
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
    def powered(self):
        return self.state in ("running", "shutting-down")

    @property
    def answers(self):
        return self.powered and self.linked and self.daemon

    def start(self, task, now):
        self.processes[task] = now + task.seconds
        task.starts, task.delivered = task.starts + 1, True

    def lose_power(self):
        self.processes.clear()
        self.results.clear()
        self.daemon, self.login_since = False, None
