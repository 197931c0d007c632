"""Slurm.

A call on many nodes applies to some and exits 1 for the rest, so every change here is judged by
reading the state back. JSON output is avoided: its shape changes with each release, and on 22.05
it reports "no jobs", with exit 0, when the controller is down.
"""

from schedulers.config import BackendInfo, ProcessNames
from schedulers.slurm.options import ClusterOptions, PoolOptions

BACKEND = BackendInfo(
    title="Slurm",
    scheduler_class="schedulers.slurm.backend:Slurm",
    cluster_options=ClusterOptions,
    pool_options=PoolOptions,
    processes=ProcessNames(
        daemon="slurmd",
        shepherd="slurmstepd",
        master="slurmctld",
        job_in_title=r"slurmstepd: \[(\d+)",
        # With cgroup v2, `slurmstepd infinity` runs as long as the node does, to keep a scope open.
        not_a_job="infinity",
    ),
    systemd_unit="slurmd",
    example_pool_settings=(
        "# The partitions that slurm.conf puts these nodes in, if not only the default one.\n"
        "#partitions = batch"
    ),
)
