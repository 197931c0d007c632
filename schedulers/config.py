"""How a backend describes itself to the rest of nodectl, and what it is given in return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from nodecore.setting_types import Names, Section


class ProcessNames(NamedTuple):
    """The processes from which a node can tell, locally, what its scheduler is doing."""

    daemon: str
    shepherd: str
    """One of these runs for each job, or each step of one, on the node."""
    master: str
    job_in_title: str
    """A pattern for the job's number in a shepherd's command line."""
    not_a_job: str | None = None
    """An argument that marks a shepherd which serves no job."""


class CommonPoolOptions(Section):
    """The keys of [pool:NAME] that every backend reads."""

    features: Names = ()


@dataclass(frozen=True)
class BackendInfo:
    """A backend's entry in the registry."""

    title: str
    scheduler_class: str
    """As "module:Class". It is imported only when needed, which keeps nodewatcher small."""
    cluster_options: type[Section]
    pool_options: type[CommonPoolOptions]
    processes: ProcessNames
    systemd_unit: str
    """The usual name of the unit that runs the scheduler's daemon on a compute node."""
    example_pool_settings: str
    """Commented-out lines for the [pool:NAME] section that `nodectl init` writes."""


ClusterOptionsT = TypeVar("ClusterOptionsT", bound=Section)
PoolOptionsT = TypeVar("PoolOptionsT", bound=CommonPoolOptions)


@dataclass(frozen=True)
class BackendConfig(Generic[ClusterOptionsT, PoolOptionsT]):
    """The settings that a backend is given."""

    options: ClusterOptionsT
    pools: Mapping[str, PoolOptionsT]
    programs: Path | None
    """The folder of the scheduler's programs. If None, the backend searches for it."""
    timeout_seconds: float
