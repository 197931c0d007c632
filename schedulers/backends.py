"""Chooses the backend that the settings name."""

import os
from collections.abc import Callable, Mapping

from schedulers.protocol import Scheduler
from schedulers.sge.backend import GridEngine
from schedulers.values import Location

_BACKENDS: dict[str, Callable[[Location, Mapping[str, str], float], Scheduler]] = {
    "sge": GridEngine,
}


def connect(name: str, location: Location, timeout_seconds: float) -> Scheduler:
    """Raises SchedulerError if the scheduler's programs cannot be found."""
    return _BACKENDS[name](location, os.environ, timeout_seconds)
