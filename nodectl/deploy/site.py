"""A cluster as `nodectl init` knows it."""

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
    """By pool."""
    source: str
    """A wheel, a folder of wheels or a git URL, as the machines will see it."""
    paths: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    start_command: str = ""
    foreground_command: str = ""
    hosts: Sequence[str] | None = None
    """Those that the scheduler has; None if it could not be asked."""
    managed_hosts: Sequence[str] = ()
    idle_time: str = "10m"
    ssh_user: str | None = None
    proxy: str | None = None
    converted: bool = False
    """It comes from ParallelCluster 2, whose daemons and queue are already there."""

    @property
    def backend(self) -> BackendInfo:
        return BACKENDS[self.scheduler]

    @property
    def observe_first(self) -> bool:
        return self.hosts is None or bool(self.hosts)
