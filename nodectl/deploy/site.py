"""What `nodectl init` knows about a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from schedulers.config import BackendInfo
from schedulers.registry import BACKENDS


@dataclass(frozen=True)
class Site:
    name: str
    region: str
    scheduler: str
    queue: str
    groups: Mapping[str, str]
    """The Auto Scaling group of each pool."""
    source: str
    """Where the machines install nodectl from: a wheel, a folder of wheels or a git URL."""
    paths: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    start_command: str = ""
    foreground_command: str = ""
    hosts: Sequence[str] | None = None
    """The hosts already in the scheduler, or None if they could not be listed."""
    managed_hosts: Sequence[str] = ()
    idle_time: str = "10m"
    ssh_user: str | None = None
    proxy: str | None = None
    converted: bool = False
    """Whether this is a ParallelCluster 2 cluster, with its own daemons and SQS queue."""

    @property
    def backend(self) -> BackendInfo:
        return BACKENDS[self.scheduler]

    @property
    def observe_first(self) -> bool:
        """Whether the cluster may have hosts already, so sqswatcher starts with --observe."""
        return self.hosts is None or bool(self.hosts)
