"""Chooses the backend that the settings name."""

import os
from collections.abc import Callable, Mapping

from schedulers.model import Location, Tuning
from schedulers.protocol import Scheduler
from schedulers.sge.backend import GridEngine
from schedulers.slurm.backend import Slurm

_BACKENDS: dict[str, Callable[[Location, Mapping[str, str], Tuning], Scheduler]] = {
    "sge": GridEngine,
    "slurm": Slurm,
}


def connect(name: str, location: Location, tuning: Tuning) -> Scheduler:
    """Raises SchedulerError if the scheduler's programs cannot be found."""
    return _BACKENDS[name](location, os.environ, tuning)
