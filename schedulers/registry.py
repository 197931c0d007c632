"""The schedulers that nodectl supports. A new one needs a folder and a line here."""

import os
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from schedulers import sge, slurm
from schedulers.config import BackendConfig, BackendInfo

if TYPE_CHECKING:
    from schedulers.protocol import Scheduler

# By the value of `scheduler` in the settings.
BACKENDS: Mapping[str, BackendInfo] = {
    "sge": sge.BACKEND,
    "slurm": slurm.BACKEND,
}


def connect(name: str, config: BackendConfig[Any, Any]) -> "Scheduler":
    """Raises SchedulerError if the scheduler's programs cannot be found."""
    scheduler: Scheduler = pkgutil.resolve_name(BACKENDS[name].scheduler_class)(config, os.environ)
    return scheduler
