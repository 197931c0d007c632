"""Types for a backend's configuration checks (`nodectl doctor`) and discovery (`nodectl init`)."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """A problem in the scheduler's configuration, and how to fix it."""

    code: str
    text: str
    fix: str
    fatal: bool = True
    """False for a warning: nodectl still works, though perhaps not as intended."""


@dataclass(frozen=True)
class DiscoveredConfig:
    """How the scheduler is installed, as read from local files without contacting the master."""

    settings: Mapping[str, str]
    """The [cluster] settings that select this installation."""
    start_command: str
    """The shell command that starts the scheduler's daemon on a compute node."""
    foreground_command: str
    """`start_command` in the foreground, for systemd, which can lose track of a forked daemon."""
    master: str | None
    """The master's host name or address, if the files give one."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that the scheduler's programs need and that no setting covers. A daemon
    started by systemd would not have them.
    """


@dataclass(frozen=True)
class Timers:
    """nodectl's timeouts, in seconds, for `Scheduler.diagnose` to compare with the scheduler's."""

    dead_after: float
    pending_grace: float
