"""Gives `nodectl` the environment variables that systemd gives the daemons, such as a proxy."""

import contextlib
import os
import shlex
from pathlib import Path


def adopt_environment(config: Path) -> None:
    """Load the file `environment` beside the settings file. Variables already set are kept."""
    with contextlib.suppress(OSError, ValueError):
        for assignment in shlex.split(config.with_name("environment").read_text(), comments=True):
            name, equals, value = assignment.partition("=")
            if equals:
                os.environ.setdefault(name, value)
