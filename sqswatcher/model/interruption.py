"""AWS's notices that it will, or may, end an instance."""

from dataclasses import dataclass

from sqswatcher.model.drain import DrainCause


@dataclass(frozen=True)
class InterruptionNotice:
    """Word that AWS will, or may, end an instance."""

    instance_id: str
    cause: DrainCause
    event: str
    """Tells apart several of one cause. A later word on the same event replaces an earlier one."""
    issued_at: float
    """Epoch seconds by AWS's clock."""
    deadline: float | None = None
    expires_at: float | None = None
    """An instance that still runs then has outlived the notice."""
    cancelled: bool = False
    untrusted_because: str | None = None
    """Why it may come from neither AWS nor the node itself."""


# Each source gives a deadline to the second at best, and so a little differently every time.
SAME_DEADLINE_SECONDS = 5
# An instance that still runs this long after the deadline has outlived the notice.
OVERRUN_SECONDS = {DrainCause.SPOT: 120, DrainCause.MAINTENANCE: 2 * 3600}


def same_time(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    return abs(one - other) < SAME_DEADLINE_SECONDS
