"""The reasons to take a node out of service, and how each is treated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class DrainCause(StrEnum):
    """The values are stored. Each member needs a row in DRAIN_POLICIES."""

    OPERATOR = "operator"
    AWS = "aws"
    """It is ending the instance now."""
    UNREACHABLE = "unreachable"
    BOOT_TIMEOUT = "boot_timeout"
    IDLE = "idle"
    SPOT = "spot"
    HOOK = "hook"
    MAINTENANCE = "maintenance"
    REBALANCE = "rebalance"


class Cancelled(Enum):
    """When a draining node goes back into service by itself."""

    NEVER = auto()
    WHEN_AWS_KEEPS_IT = auto()
    WHEN_REACHABLE = auto()
    WHEN_IT_JOINS = auto()
    WHEN_NOT_IDLE = auto()
    """Or when its group would fall below MinSize."""
    WHEN_NOTICE_ENDS = auto()


@dataclass(frozen=True)
class DrainPolicy:
    cancelled: Cancelled
    eviction_cause: str = "an operator forced its node to drain"
    """Stored with each job that is evicted. `report` groups by it, so it must not be reworded."""
    yields_to_logins: bool = False
    """The node is not terminated while someone is logged in."""
    unavoidable: bool = False
    """AWS ends the instance whatever nodectl does."""
    needs_second_check: bool = False
    """The node is terminated only on evidence that it is dead."""
    failed_boot: bool = False
    """It counts against the pool's breaker, and the console output is saved."""


# In order of precedence. Of several drains, the earliest deadline wins, and then the higher row.
DRAIN_POLICIES: Mapping[DrainCause, DrainPolicy] = {
    DrainCause.OPERATOR: DrainPolicy(Cancelled.NEVER),
    DrainCause.AWS: DrainPolicy(Cancelled.WHEN_AWS_KEEPS_IT),
    DrainCause.UNREACHABLE: DrainPolicy(Cancelled.WHEN_REACHABLE, needs_second_check=True),
    DrainCause.BOOT_TIMEOUT: DrainPolicy(Cancelled.WHEN_IT_JOINS, failed_boot=True),
    DrainCause.IDLE: DrainPolicy(Cancelled.WHEN_NOT_IDLE, yields_to_logins=True),
    DrainCause.SPOT: DrainPolicy(
        Cancelled.WHEN_NOTICE_ENDS, "AWS is reclaiming the Spot instance", unavoidable=True
    ),
    DrainCause.HOOK: DrainPolicy(
        Cancelled.WHEN_NOTICE_ENDS, "Auto Scaling is removing the instance", unavoidable=True
    ),
    DrainCause.MAINTENANCE: DrainPolicy(
        Cancelled.WHEN_NOTICE_ENDS, "AWS has scheduled maintenance of the instance"
    ),
    DrainCause.REBALANCE: DrainPolicy(
        Cancelled.WHEN_NOTICE_ENDS, "AWS recommends leaving the Spot instance"
    ),
}


@dataclass(frozen=True)
class DrainRequest:
    cause: DrainCause
    terminate: bool
    evict_at: float | None = None
    untrusted_because: str | None = None
    """Why a notice is not believed far enough to do more than fence."""
    listed: bool = False
    """It rests on EC2's own list of scheduled events."""

    @property
    def destructive(self) -> bool:
        return self.terminate or self.evict_at is not None

    @property
    def policy(self) -> DrainPolicy:
        return DRAIN_POLICIES[self.cause]

    @property
    def deadline(self) -> float:
        return math.inf if self.evict_at is None else self.evict_at

    @property
    def precedence(self) -> int:
        """Lower wins."""
        return list(DRAIN_POLICIES).index(self.cause)
