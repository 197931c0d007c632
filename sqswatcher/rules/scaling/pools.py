"""The rules for a pool as a whole: its boot failures, its setbacks, and its desired capacity."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from nodecore.backoff import backoff_seconds
from nodecore.durations import format_duration
from nodecore.settings import PoolSettings, Settings
from nodecore.text import plural
from sqswatcher.model.cloud import PoolCapacity, counted_capacity
from sqswatcher.model.ledger_state import LedgerState
from sqswatcher.model.node import LIVE_STATES, Node
from sqswatcher.model.observation import Observation
from sqswatcher.model.pool import Backoff, PoolState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.rules.scaling.boot_failures import ARRIVING_STATES
from sqswatcher.rules.scaling.scale_in import OUTCOME_KNOWN_SECONDS

# A group may show its former desired capacity for this long after we set it.
STALE_SECONDS = 5
# Capacity comes and goes by the minute, so the wait grows to only this many times the first.
LONGEST_BACKOFF = 8
# A failed launch that is older than this is history, and not why the group is short now.
RECENT_FAILURE_SECONDS = 600


@dataclass(frozen=True)
class PoolDecision:
    pool: str
    record: PoolState
    """With whatever must be on record before the group is changed."""
    desired: int | None = None
    suspend: bool | None = None
    recheck_seconds: float | None = None


@dataclass(frozen=True)
class PoolView:
    """One pool as this pass sees it."""

    name: str
    settings: PoolSettings
    group: PoolCapacity
    record: PoolState
    now: float
    counted: int
    """Its members, in the group's units."""
    booting: list[Node]
    unlisted: int
    """Members that EC2 does not list yet."""
    capacity_changing: bool
    """Its desired capacity is being changed by a terminate call, or was just now by us."""

    @property
    def shortfall(self) -> int:
        return max(0, self.group.desired - self.counted)

    @property
    def breaker_open(self) -> bool:
        return self.record.breaker is not None and self.now < self.record.breaker.trial_at

    @property
    def backing_off(self) -> bool:
        return (
            self.record.launch_backoff is not None
            and self.now < self.record.launch_backoff.retry_at
        )

    @property
    def blocked_reason(self) -> Reason | None:
        """Why it launches nothing, whatever its size."""
        record = self.record
        if record.breaker and self.breaker_open:
            left = format_duration(record.breaker.trial_at - self.now)
            return Reason(
                ReasonCode.BREAKER_OPEN, f"{breaker_text(record)}; a trial may be made in {left}"
            )
        if record.launch_backoff and self.backing_off:
            left = format_duration(record.launch_backoff.retry_at - self.now)
            return Reason(
                ReasonCode.LAUNCH_FAILED, f"{record.launch_backoff.cause}; next try in {left}"
            )
        if record.api_backoff and self.now < record.api_backoff.retry_at:
            return Reason(ReasonCode.SCALING_FAILED, record.api_backoff.cause)
        if self.group.launch_suspended and not record.suspended:
            return Reason(
                ReasonCode.LAUNCH_SUSPENDED, "someone has suspended its group's Launch process"
            )
        if not self.settings.scale_up:
            return Reason(ReasonCode.SCALE_UP_OFF, "scale_up is off")
        return None

    def unlaunched(self, weight: int) -> int:
        """The instances that the group will launch with no more word from us."""
        stopped = self.breaker_open or self.backing_off or self.group.launch_suspended
        return 0 if stopped and self.blocked_reason else -(-self.shortfall // weight)

    def headroom(self, weight: int) -> int:
        if self.blocked_reason:
            return 0
        room = max(0, self.group.maximum - max(self.group.desired, self.counted)) // weight
        if self.record.breaker:
            on_trial = len(self.booting) + self.unlisted + self.unlaunched(weight)
            return min(room, max(0, 1 - on_trial))
        return room


def breaker_text(record: PoolState) -> str:
    return f"{record.failures} nodes in a row failed to boot, the last as {record.last_failure}"


def read_pools(
    observed: Observation, stored: LedgerState, settings: Settings
) -> dict[str, PoolView]:
    """Each pool, with what its group shows of earlier launches entered in its record."""
    counted = counted_capacity(observed.cloud.members, excluding=stored.terminated)
    unenrolled = Counter[str]()
    booting: dict[str | None, list[Node]] = defaultdict(list)
    unsettled = set()
    for key, member in observed.cloud.members.items():
        if member.counts_toward_desired and key not in stored.terminated:
            unenrolled[member.pool] += key not in observed.cloud.instances
    for node in stored.nodes.values():
        listed = observed.cloud.members.get(node.instance_id or "")
        if node.state in LIVE_STATES and listed:
            if listed.counts_toward_desired and node.instance_id not in observed.cloud.instances:
                unenrolled[listed.pool] -= 1
            if node.state in ARRIVING_STATES and not node.boot_counted and not listed.standby:
                booting[node.pool].append(node)
        # Even if it is dead by now: EC2 is read after the group, so the call may lie between.
        if call := node.terminate_call:
            seen = call.accepted and not (listed and listed.counts_toward_desired)
            if not seen and observed.cloud_read_at < call.asked_at + OUTCOME_KNOWN_SECONDS:
                unsettled.add(node.pool)
    pools = {}
    for name, group in observed.cloud.groups.items():
        record = stored.pools.get(name, PoolState())
        stale = record.requested_capacity not in (None, group.desired) and (
            observed.cloud_read_at < (record.asked_at or 0) + STALE_SECONDS
        )
        pool = PoolView(
            *(name, settings.pools[name], group, record, observed.now),
            *(counted[name], booting[name], unenrolled[name], stale or name in unsettled),
        )
        pools[name] = pool if stale else replace(pool, record=_review(pool))
    return pools


def _review(pool: PoolView) -> PoolState:
    record, now = pool.record, pool.now
    if not pool.shortfall:
        setback, memory = record.launch_backoff, LONGEST_BACKOFF * pool.settings.launch_backoff
        if setback and now >= setback.retry_at + (
            memory if record.requested_capacity is None else 0
        ):
            setback = None  # a launch has worked, or none has been wanted for long
        return replace(record, requested_capacity=None, short_since=None, launch_backoff=setback)
    if pool.backing_off or pool.group.launch_suspended:
        return replace(record, short_since=None)
    since = now if record.short_since is None else record.short_since
    failed = pool.group.failed_launch
    earliest = max(
        record.asked_at or 0, record.launch_backoff.retry_at if record.launch_backoff else 0
    )
    # AWS's times are good to about a second.
    if failed and failed.age_seconds < min(RECENT_FAILURE_SECONDS, now - earliest + 1):
        return _back_off_launches(
            record, f"AWS could not launch: {failed.cause}", pool.settings, now
        )
    if now > since + max(pool.settings.boot_timeout, RECENT_FAILURE_SECONDS):
        cause = f"AWS has not launched what it was asked for {format_duration(now - since)} ago"
        return _back_off_launches(record, cause, pool.settings, now)
    return replace(record, short_since=since)


def _back_off_launches(
    record: PoolState, cause: str, settings: PoolSettings, now: float
) -> PoolState:
    failures = record.launch_backoff.failures + 1 if record.launch_backoff else 1
    seconds = backoff_seconds(
        settings.launch_backoff, failures, LONGEST_BACKOFF * settings.launch_backoff
    )
    reason = Reason(ReasonCode.LAUNCH_FAILED, cause, Severity.ALERT)
    setback = Backoff(reason.text, failures, now + seconds)
    return replace(record, launch_backoff=setback, short_since=None, reason=reason)


def decide_capacity(pool: PoolView, more: int, weight: int) -> PoolDecision:
    """What to ask of the group, given that `more` nodes are wanted from it."""
    record, group, now = pool.record, pool.group, pool.now
    if record.api_backoff and now < record.api_backoff.retry_at:
        return PoolDecision(pool.name, record, recheck_seconds=record.api_backoff.retry_at - now)
    if pool.breaker_open and not group.launch_suspended:
        reason = Reason(
            ReasonCode.BREAKER_OPEN, f"{breaker_text(record)}; launches stop", Severity.ALERT
        )
        return PoolDecision(
            pool.name,
            replace(record, suspended=True, reason=reason),
            suspend=True,
            recheck_seconds=1,
        )
    if record.suspended and record.api_backoff and not group.launch_suspended:
        record = replace(record, suspended=False)  # it never was, so this need not block growth
    if record.suspended and not pool.breaker_open:
        text = "one trial launch may be made" if record.breaker else "its breaker is closed"
        reason = Reason(ReasonCode.LAUNCHES_RESUMED, text)
        return PoolDecision(
            pool.name, replace(record, reason=reason), suspend=False, recheck_seconds=1
        )
    futile = pool.breaker_open or (pool.backing_off and record.requested_capacity is not None)
    withdraw = futile and group.desired > max(group.minimum, pool.counted)
    if pool.capacity_changing and (more or withdraw):
        return PoolDecision(pool.name, record, recheck_seconds=1)
    if withdraw:
        desired = max(group.minimum, pool.counted)
        text = f"withdrawing the launches not yet made: desired capacity {desired}"
        return PoolDecision(
            pool.name, replace(record, reason=Reason(ReasonCode.WITHDRAWN, text)), desired
        )
    if more:
        desired = max(group.desired, pool.counted) + more * weight
        text = f"launching {plural(more, 'node')} for waiting jobs: desired capacity {desired}"
        asked = replace(record, requested_capacity=desired, asked_at=now, short_since=None)
        return PoolDecision(
            pool.name, replace(asked, reason=Reason(ReasonCode.LAUNCHING, text)), desired
        )
    record = replace(record, api_backoff=None)
    waits = [
        record.breaker and record.breaker.trial_at,
        record.launch_backoff and record.launch_backoff.retry_at,
    ]
    due = [at - now for at in waits if at and at > now]
    return PoolDecision(pool.name, record, recheck_seconds=min(due, default=None))


def done(decision: PoolDecision) -> PoolState:
    """The record once AWS has taken the verdict's change."""
    record = decision.record
    if decision.suspend is not None or decision.desired is not None:
        record = replace(record, api_backoff=None)
    if decision.suspend is False:
        return replace(record, suspended=False)
    return (
        record
        if decision.desired in (None, record.requested_capacity)
        else replace(record, requested_capacity=None)
    )


def failed(decision: PoolDecision, cause: str, now: float) -> PoolState:
    """The call may have worked all the same, which the next read of the group shows."""
    failures = decision.record.api_backoff.failures + 1 if decision.record.api_backoff else 1
    reason = Reason(ReasonCode.SCALING_FAILED, cause, Severity.ALERT)
    failure = Backoff(reason.text, failures, now + backoff_seconds(STALE_SECONDS, failures, 120))
    return replace(decision.record, api_backoff=failure, reason=reason)


def reset_backoffs(record: PoolState, next_id: int, reason: Reason) -> PoolState:
    """An operator says that the fault is mended. Nodes launched before that count no more."""
    cleared = replace(record, breaker=None, launch_backoff=None, api_backoff=None, failures=0)
    return replace(cleared, proven_before=next_id, asked_at=None, reason=reason)
