"""AWS's notices that it will, or may, interrupt an instance."""

from dataclasses import dataclass

from sqswatcher.model.drain import DrainCause


@dataclass(frozen=True)
class InterruptionNotice:
    """A warning that AWS will, or may, stop, terminate or reboot an instance."""

    instance_id: str
    cause: DrainCause
    event: str
    """Distinguishes notices with the same cause. A later notice for an event replaces the last."""
    issued_at: float
    """Epoch seconds by AWS's clock."""
    deadline: float | None = None
    expires_at: float | None = None
    """If the instance is still running at this time, the notice no longer applies."""
    cancelled: bool = False
    untrusted_because: str | None = None
    """Set if the sender may be neither AWS nor the node itself, and says why."""


# Sources give a deadline to the nearest second at best, so it varies a little between messages.
SAME_DEADLINE_SECONDS = 5
# A notice expires if its instance is still running this long after the deadline.
OVERRUN_SECONDS = {DrainCause.SPOT: 120, DrainCause.MAINTENANCE: 2 * 3600}


def same_time(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return abs(first - second) < SAME_DEADLINE_SECONDS
