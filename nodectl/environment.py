"""Gives `nodectl` the variables that systemd gives the daemon, such as a proxy."""

import contextlib
import os
import shlex
from pathlib import Path


def adopt_environment(config: Path) -> None:
    """From the file `environment` beside the settings. A variable that is set already stays."""
    with contextlib.suppress(OSError, ValueError):
        for word in shlex.split(config.with_name("environment").read_text(), comments=True):
            name, assigned, value = word.partition("=")
            if assigned:
                os.environ.setdefault(name, value)
