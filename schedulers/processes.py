"""The processes by which a node can tell, locally, what its scheduler is doing."""

from typing import NamedTuple


class ProcessNames(NamedTuple):
    daemon: str
    shepherd: str
    """One of these runs for each job, or each step of one, on the node."""
    master: str
    job_in_title: str
    """A pattern for the job's number in a shepherd's command line."""
    not_a_job: str | None = None
    """An argument that marks a shepherd which serves no job."""


PROCESS_NAMES = {
    "sge": ProcessNames("sge_execd", "sge_shepherd", "sge_qmaster", r"sge_shepherd-(\d+)"),
    # With cgroup v2, `slurmstepd infinity` runs for as long as the node does, to keep a scope open.
    "slurm": ProcessNames("slurmd", "slurmstepd", "slurmctld", r"slurmstepd: \[(\d+)", "infinity"),
}
