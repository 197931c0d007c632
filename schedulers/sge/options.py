"""The settings that only Grid Engine has."""

from typing import Annotated

from nodecore.setting_types import AbsolutePath, Name, Names, Section, matching
from schedulers.config import BackendConfig, CommonPoolOptions


class ClusterOptions(Section):
    sge_root: AbsolutePath | None = None
    sge_cell: Name | None = None


class PoolOptions(CommonPoolOptions):
    hostgroup: Annotated[str, matching(r"@\w[\w.-]*", "a host group such as @allhosts")] = (
        "@allhosts"
    )
    queues: Names = ("all.q",)
    submit_host: bool = False


Config = BackendConfig[ClusterOptions, PoolOptions]
