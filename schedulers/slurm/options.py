"""The settings that only Slurm has."""

from nodecore.setting_types import AbsolutePath, Names, Section
from schedulers.config import BackendConfig, CommonPoolOptions


class ClusterOptions(Section):
    slurm_conf: AbsolutePath | None = None
    fast_requeue: bool = True


class PoolOptions(CommonPoolOptions):
    partitions: Names = ()


Config = BackendConfig[ClusterOptions, PoolOptions]
