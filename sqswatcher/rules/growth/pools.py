"""The rules for a pool as a whole: its boot failures, its setbacks, and its desired capacity."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from nodecore.durations import format_duration
from nodecore.settings import PoolSettings, Settings
from schedulers.values import Host
from sqswatcher.rules.capacity import SETTLE_SECONDS
from sqswatcher.rules.growth.records import Breaker, PoolRecord, Setback, back_off
from sqswatcher.rules.node import LIVE, Cause, Ending, Node, Reason, State, Tone
from sqswatcher.rules.world import Books, Group, World

# A group may show its former desired capacity for this long after we set it.
STALE_SECONDS = 5
# Capacity comes and goes by the minute, so the wait grows to only this many times the first.
LONGEST_BACKOFF = 8
# A failed launch that is older than this is history, and not why the group is short now.
RECENT_FAILURE_SECONDS = 600

_ARRIVING = (State.BOOTING, State.ACTIVE)


@dataclass(frozen=True)
class PoolVerdict:
    pool: str
    record: PoolRecord
    """With whatever must be on record before the group is changed."""
    desired: int | None = None
    suspend: bool | None = None
    look_again: float | None = None


@dataclass(frozen=True)
class Pool:
    """One pool as this pass sees it."""

    name: str
    settings: PoolSettings
    group: Group
    record: PoolRecord
    now: float
    counted: int
    """Its members, in the group's units."""
    booting: list[Node]
    unenrolled: int
    """Members that EC2 does not list yet."""
    unsettled: bool
    """Its desired capacity is being changed by a terminate call, or was just now by us."""

    @property
    def short(self) -> int:
        return max(0, self.group.desired - self.counted)

    @property
    def broken(self) -> bool:
        return self.record.breaker is not None and self.now < self.record.breaker.trial_at

    @property
    def set_back(self) -> bool:
        return self.record.setback is not None and self.now < self.record.setback.retry_at

    @property
    def halt(self) -> Reason | None:
        """Why it launches nothing, whatever its size."""
        record = self.record
        if record.breaker and self.broken:
            left = format_duration(record.breaker.trial_at - self.now)
            return Reason("breaker_open", f"{breaker_text(record)}; a trial may be made in {left}")
        if record.setback and self.set_back:
            left = format_duration(record.setback.retry_at - self.now)
            return Reason("launch_failed", f"{record.setback.cause}; next try in {left}")
        if record.trouble and self.now < record.trouble.retry_at:
            return Reason("scaling_failed", record.trouble.cause)
        if self.group.launch_suspended and not record.suspended:
            return Reason("launch_suspended", "someone has suspended its group's Launch process")
        if not self.settings.scale_up:
            return Reason("scale_up_off", "scale_up is off")
        return None

    def unlaunched(self, weight: int) -> int:
        """The instances that the group will launch with no more word from us."""
        stopped = self.broken or self.set_back or self.group.launch_suspended
        return 0 if stopped and self.halt else -(-self.short // weight)

    def headroom(self, weight: int) -> int:
        if self.halt:
            return 0
        room = max(0, self.group.maximum - max(self.group.desired, self.counted)) // weight
        if self.record.breaker:
            on_trial = len(self.booting) + self.unenrolled + self.unlaunched(weight)
            return min(room, max(0, 1 - on_trial))
        return room


def breaker_text(record: PoolRecord) -> str:
    return f"{record.failures} nodes in a row failed to boot, the last as {record.last_failure}"


def tally_boots(world: World, books: Books, settings: Settings) -> Books:
    """Count each boot once, for or against its pool."""
    records, tallied = dict(books.pools), []
    for node in books.nodes.values():
        if node.tallied or not node.pool or node.pool not in settings.pools:
            continue
        record, pool = records.get(node.pool, PoolRecord()), settings.pools[node.pool]
        host = world.scheduler.hosts.get(node.host or "")
        predates_us = (node.launched_at or 0) < int(books.created_at)
        if node.state is State.ACTIVE and host and (host.jobs or _takes_jobs(host)):
            record = replace(record, failures=0, breaker=None, proven_before=books.next_id)
        elif not _failed_to_boot(node, pool, world.now) and not (predates_us and node.joined):
            continue
        elif node.id >= record.proven_before and not predates_us:
            record = _after_failure(record, node, pool, world.now)
        records[node.pool] = record
        tallied.append(replace(node, tallied=True))
    return replace(books.with_nodes(tallied), pools=records) if tallied else books


def _takes_jobs(host: Host) -> bool:
    """A scheduler may fence a node as it joins, as Slurm does if it lacks a promised GPU."""
    return host.reachable and host.attached and not host.fenced and not host.problem


def _failed_to_boot(node: Node, pool: PoolSettings, now: float) -> bool:
    if node.state in _ARRIVING:
        return now >= node.since + pool.boot_timeout
    if node.order and node.order.cause is not Cause.AWS:
        return node.order.cause is Cause.BOOT_TIMEOUT
    return not node.notice and node.ending in (Ending.TERMINATED, Ending.STOPPED)


def _after_failure(record: PoolRecord, node: Node, pool: PoolSettings, now: float) -> PoolRecord:
    record = replace(record, failures=record.failures + 1, last_failure=node.instance_id or "")
    breaker = record.breaker
    if record.failures < pool.breaker_failures or (breaker and now < breaker.trial_at):
        return record
    trips = breaker.trips + 1 if breaker else 1
    return replace(record, breaker=Breaker(trips, now + back_off(pool.breaker_retry, trips)))


def survey(world: World, books: Books, settings: Settings) -> dict[str, Pool]:
    """Each pool, with what its group shows of earlier launches entered in its record."""
    counted, unenrolled = Counter[str](), Counter[str]()
    booting: dict[str | None, list[Node]] = defaultdict(list)
    unsettled = set()
    for key, member in world.cloud.members.items():
        if member.counted and key not in books.terminated:
            counted[member.pool] += member.weight
            unenrolled[member.pool] += key not in world.cloud.instances
    for node in books.nodes.values():
        listed = world.cloud.members.get(node.instance_id or "")
        if node.state in LIVE and listed:
            if listed.counted and node.instance_id not in world.cloud.instances:
                unenrolled[listed.pool] -= 1
            if node.state in _ARRIVING and not node.tallied and not listed.standby:
                booting[node.pool].append(node)
        # Even if it is dead by now: EC2 is read after the group, so the call may lie between.
        if call := node.termination:
            seen = call.accepted and not (listed and listed.counted)
            if not seen and world.cloud_read_at < call.asked_at + SETTLE_SECONDS:
                unsettled.add(node.pool)
    pools = {}
    for name, group in world.cloud.groups.items():
        record = books.pools.get(name, PoolRecord())
        stale = record.asked not in (None, group.desired) and (
            world.cloud_read_at < (record.asked_at or 0) + STALE_SECONDS
        )
        pool = Pool(
            *(name, settings.pools[name], group, record, world.now),
            *(counted[name], booting[name], unenrolled[name], stale or name in unsettled),
        )
        pools[name] = pool if stale else replace(pool, record=_review(pool))
    return pools


def _review(pool: Pool) -> PoolRecord:
    record, now = pool.record, pool.now
    if not pool.short:
        setback, memory = record.setback, LONGEST_BACKOFF * pool.settings.launch_backoff
        if setback and now >= setback.retry_at + (memory if record.asked is None else 0):
            setback = None  # a launch has worked, or none has been wanted for long
        return replace(record, asked=None, short_since=None, setback=setback)
    if pool.set_back or pool.group.launch_suspended:
        return replace(record, short_since=None)
    since = now if record.short_since is None else record.short_since
    failed = pool.group.failed_launch
    earliest = max(record.asked_at or 0, record.setback.retry_at if record.setback else 0)
    # AWS's times are good to about a second.
    if failed and failed.age_seconds < min(RECENT_FAILURE_SECONDS, now - earliest + 1):
        return _set_back(record, f"AWS could not launch: {failed.cause}", pool.settings, now)
    if now > since + max(pool.settings.boot_timeout, RECENT_FAILURE_SECONDS):
        cause = f"AWS has not launched what it was asked for {format_duration(now - since)} ago"
        return _set_back(record, cause, pool.settings, now)
    return replace(record, short_since=since)


def _set_back(record: PoolRecord, cause: str, settings: PoolSettings, now: float) -> PoolRecord:
    strikes = record.setback.strikes + 1 if record.setback else 1
    seconds = back_off(settings.launch_backoff, strikes, LONGEST_BACKOFF * settings.launch_backoff)
    reason = Reason("launch_failed", cause, Tone.ALERT)
    setback = Setback(reason.text, strikes, now + seconds)
    return replace(record, setback=setback, short_since=None, reason=reason)


def steer(pool: Pool, more: int, weight: int) -> PoolVerdict:
    """What to ask of the group, given that `more` nodes are wanted from it."""
    record, group, now = pool.record, pool.group, pool.now
    if record.trouble and now < record.trouble.retry_at:
        return PoolVerdict(pool.name, record, look_again=record.trouble.retry_at - now)
    if pool.broken and not group.launch_suspended:
        reason = Reason("breaker_open", f"{breaker_text(record)}; launches stop", Tone.ALERT)
        return PoolVerdict(
            pool.name, replace(record, suspended=True, reason=reason), suspend=True, look_again=1
        )
    if record.suspended and record.trouble and not group.launch_suspended:
        record = replace(record, suspended=False)  # it never was, so this need not block growth
    if record.suspended and not pool.broken:
        text = "one trial launch may be made" if record.breaker else "its breaker is closed"
        reason = Reason("launches_resumed", text)
        return PoolVerdict(pool.name, replace(record, reason=reason), suspend=False, look_again=1)
    futile = pool.broken or (pool.set_back and record.asked is not None)
    withdraw = futile and group.desired > max(group.minimum, pool.counted)
    if pool.unsettled and (more or withdraw):
        return PoolVerdict(pool.name, record, look_again=1)
    if withdraw:
        desired = max(group.minimum, pool.counted)
        text = f"withdrawing the launches not yet made: desired capacity {desired}"
        return PoolVerdict(pool.name, replace(record, reason=Reason("withdrawn", text)), desired)
    if more:
        desired = max(group.desired, pool.counted) + more * weight
        text = f"launching {plural(more, 'node')} for waiting jobs: desired capacity {desired}"
        asked = replace(record, asked=desired, asked_at=now, short_since=None)
        return PoolVerdict(pool.name, replace(asked, reason=Reason("launching", text)), desired)
    record = replace(record, trouble=None)
    waits = [record.breaker and record.breaker.trial_at, record.setback and record.setback.retry_at]
    due = [at - now for at in waits if at and at > now]
    return PoolVerdict(pool.name, record, look_again=min(due, default=None))


def done(verdict: PoolVerdict) -> PoolRecord:
    """The record once AWS has taken the verdict's change."""
    record = verdict.record
    if verdict.suspend is not None or verdict.desired is not None:
        record = replace(record, trouble=None)
    if verdict.suspend is False:
        return replace(record, suspended=False)
    return record if verdict.desired in (None, record.asked) else replace(record, asked=None)


def failed(verdict: PoolVerdict, cause: str, now: float) -> PoolRecord:
    """The call may have worked all the same, which the next read of the group shows."""
    strikes = verdict.record.trouble.strikes + 1 if verdict.record.trouble else 1
    reason = Reason("scaling_failed", cause, Tone.ALERT)
    trouble = Setback(reason.text, strikes, now + back_off(STALE_SECONDS, strikes, 120))
    return replace(verdict.record, trouble=trouble, reason=reason)


def forgiven(record: PoolRecord, next_id: int, reason: Reason) -> PoolRecord:
    """An operator says that the fault is mended. Nodes launched before that count no more."""
    cleared = replace(record, breaker=None, setback=None, trouble=None, failures=0)
    return replace(cleared, proven_before=next_id, asked_at=None, reason=reason)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
