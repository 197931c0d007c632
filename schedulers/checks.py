"""What a backend can tell an administrator about its scheduler's set-up."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    code: str
    text: str
    fix: str
    fatal: bool = True
    """False if nodectl works all the same, though perhaps not as wanted."""


@dataclass(frozen=True)
class DiscoveredConfig:
    """Where the scheduler was found. It is read from files, without asking the master."""

    settings: Mapping[str, str]
    """The keys of [cluster] that would lead there."""
    start_command: str
    foreground_command: str
    """The same for a systemd unit, which can lose track of a daemon that forks."""
    master: str | None
    variables: Mapping[str, str] = field(default_factory=dict)
    """What the scheduler's programs need that no setting gives, and a daemon would lack."""


@dataclass(frozen=True)
class Timers:
    """Ours, which the scheduler's must leave time for."""

    dead_after: float
    pending_grace: float
