"""The processes by which a node can tell, locally, what its scheduler is doing."""

from typing import NamedTuple


class ProcessNames(NamedTuple):
    daemon: str
    shepherd: str
    """One of these runs for each job on the node."""
    master: str


PROCESS_NAMES = {
    "sge": ProcessNames(daemon="sge_execd", shepherd="sge_shepherd", master="sge_qmaster"),
    "slurm": ProcessNames(daemon="slurmd", shepherd="slurmstepd", master="slurmctld"),
}
