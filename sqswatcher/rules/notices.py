"""What AWS's notices about a node add up to: whether to drain it, and when to evict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nodecore.settings import PoolSettings, Settings
from sqswatcher.rules.node import Cause, Node, Order
from sqswatcher.rules.world import Books, Checkup, Notice, World

# Each source gives a deadline to the second at best, and so a little differently every time.
SAME_DEADLINE_SECONDS = 5
# An instance that still runs this long after the deadline has outlived the notice.
OVERRUN_SECONDS = {Cause.SPOT: 120, Cause.MAINTENANCE: 2 * 3600}
# AWS lets no hook wait longer.
LONGEST_HOOK_SECONDS = 48 * 3600


def heed(node: Node, world: World, books: Books, settings: Settings) -> Node:
    """The node with its `notice` up to date."""
    member = world.cloud.members.get(node.instance_id or "")
    if member is None:
        return node
    hooked_at = node.hooked_at
    if held_by_our_hook(node, world):
        hooked_at = world.now if hooked_at is None else hooked_at
    elif hooked_at is not None and world.now > hooked_at + settings.cluster.dead_after:
        hooked_at = None  # any sooner, a stale read could put it back in service
    pool = settings.pools[member.pool]
    orders = [o for o in _orders(node, world, books, pool) if o.cause not in node.dismissed]
    if hooked_at is not None:
        orders.append(Order(Cause.HOOK, True, hooked_at + _hook_seconds(member.pool, world, pool)))
    notice = min(orders, key=_urgency, default=None)
    if notice and node.notice and _alike(notice, node.notice):
        notice = node.notice
    if (notice, hooked_at) == (node.notice, node.hooked_at):
        return node
    return replace(node, notice=notice, hooked_at=hooked_at)


def held_by_our_hook(node: Node, world: World) -> bool:
    """If the group's hooks cannot be read, one of them is taken to be ours."""
    member = world.cloud.members.get(node.instance_id or "")
    return bool(member and member.waiting and world.cloud.hooks.get(member.pool) != ())


def heard(node: Node, books: Books) -> list[Notice]:
    """The notices that came by message."""
    report = books.reports.get(node.instance_id or "")
    return [*books.notices.get(node.instance_id or "", ()), *(report.notices if report else ())]


def _orders(node: Node, world: World, books: Books, pool: PoolSettings) -> Iterator[Order]:
    ignored = {Cause.REBALANCE: pool.on_rebalance, Cause.MAINTENANCE: pool.on_maintenance}
    # One from before its launch was meant for an earlier life of the instance.
    notices = [n for n in heard(node, books) if n.issued_at >= (node.launched_at or 0)]
    if world.checkups is None and node.notice and node.notice.listed:
        # EC2 had the last word, and cannot be asked: neither undo nor evict until it can.
        notices = [notice for notice in notices if notice.cause is not Cause.MAINTENANCE]
        yield replace(node.notice, evict_at=None)
    listed = (world.checkups or {}).get(node.instance_id or "", Checkup()).events
    for notice in _standing(notices, listed, world.now):
        if ignored.get(notice.cause) == "ignore":
            continue
        if notice.doubt:
            yield Order(notice.cause, terminate=False, doubt=notice.doubt)
        else:
            evict_at = None if notice.deadline is None else notice.deadline - pool.spot_margin
            yield Order(notice.cause, terminate=True, evict_at=evict_at, listed=notice in listed)


def _standing(notices: Sequence[Notice], listed: Sequence[Notice], now: float) -> list[Notice]:
    """Where EC2 lists a scheduled event, its word replaces that of any message."""
    if any(not event.cancelled for event in listed):
        notices = [notice for notice in notices if notice.cause is not Cause.MAINTENANCE]
    called_off = [event.deadline for event in listed if event.cancelled]
    return [
        notice
        for notice in (*notices, *listed)
        if not notice.cancelled
        and (notice.expires_at is None or now < notice.expires_at)
        and (
            notice in listed
            or notice.cause is not Cause.MAINTENANCE
            or not any(same_time(notice.deadline, deadline) for deadline in called_off)
        )
    ]


def _hook_seconds(name: str, world: World, pool: PoolSettings) -> float:
    """How long jobs may run on. The hook may have begun a whole timeout before we saw it."""
    limits = [hook.limit_seconds - hook.timeout_seconds for hook in world.cloud.hooks.get(name, ())]
    return min(pool.hook_limit, min(limits, default=LONGEST_HOOK_SECONDS) - pool.spot_margin)


def _urgency(order: Order) -> tuple[float, bool, bool]:
    evict_at = math.inf if order.evict_at is None else order.evict_at
    return evict_at, not order.terminate, order.cause is Cause.REBALANCE


def _alike(new: Order, old: Order) -> bool:
    return replace(new, evict_at=old.evict_at) == old and same_time(new.evict_at, old.evict_at)


def same_time(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return one is other
    return abs(one - other) < SAME_DEADLINE_SECONDS
