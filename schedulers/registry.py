"""The schedulers that nodectl supports. To add one, create a package and list it in BACKENDS."""

import os
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from schedulers import sge, slurm
from schedulers.config import BackendConfig, BackendInfo

if TYPE_CHECKING:
    from schedulers.protocol import Scheduler

# The keys are the values of the `scheduler` setting.
BACKENDS: Mapping[str, BackendInfo] = {
    "sge": sge.BACKEND,
    "slurm": slurm.BACKEND,
}


def connect(name: str, config: BackendConfig[Any, Any]) -> "Scheduler":
    """Create the named backend. Raises SchedulerError if its programs cannot be found."""
    scheduler: Scheduler = pkgutil.resolve_name(BACKENDS[name].scheduler_class)(config, os.environ)
    return scheduler
