"""Reads ParallelCluster 2's sqswatcher.cfg, nodewatcher.cfg and jobwatcher.cfg."""

import re
from collections.abc import Sequence
from pathlib import Path

from nodecore.errors import SettingsError
from nodecore.inifile import read_ini

SECTIONS = ("sqswatcher", "nodewatcher", "jobwatcher")
_NAMES = {
    "stack_name": "name",
    "region": "region",
    "scheduler": "scheduler",
    "scaledown_idletime": "idle_time",
    "cluster_user": "ssh_user",
    "proxy": "proxy",
}


def convert(paths: Sequence[Path]) -> dict[str, str]:
    """Return the files' settings, keyed by the names of the fields of Site.

    The SQS queue is left out: it belongs to the ParallelCluster stack, and is deleted with it.
    """
    values: dict[str, str] = {}
    for path in paths:
        sections = read_ini(path, shell_keys=())
        if not sections.keys() & SECTIONS:
            raise SettingsError(
                f"{path} has no [sqswatcher], [nodewatcher] or [jobwatcher] section"
            )
        pairs = [pair for name in SECTIONS for pair in sections.get(name, {}).items()]
        for key, value in ((key, value) for key, value in pairs if key in _NAMES and value):
            if values.setdefault(_NAMES[key], value) != value:
                raise SettingsError(
                    f"{path}: {key} is {value}, but {values[_NAMES[key]]} in an earlier file or"
                    " section; the values must agree"
                )
    if values.get("scheduler", "").lower() == "torque":
        raise SettingsError("that cluster runs Torque; nodectl manages only Grid Engine and Slurm")
    if values.get("proxy", "").upper() == "NONE":
        del values["proxy"]
    if minutes := values.get("idle_time"):
        if not re.fullmatch(r"-?\d{1,9}", minutes):
            raise SettingsError(f"scaledown_idletime = {minutes!r}: expected whole minutes")
        values["idle_time"] = "never" if int(minutes) < 0 else f"{max(1, int(minutes))}m"
    return values
