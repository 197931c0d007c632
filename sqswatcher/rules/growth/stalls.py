"""Notices when our picture of a kind of job is wrong, and stops paying for it.

No listing shows every quota and rule that a scheduler applies. So a job that should have started,
and has not, is believed over our own arithmetic.
"""

import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from nodecore.durations import format_duration
from schedulers.backlog import Need, Resources
from sqswatcher.rules import idleness
from sqswatcher.rules.growth.fitting import Bin, Fit, Kind
from sqswatcher.rules.growth.records import Bar, Stall, back_off
from sqswatcher.rules.node import Reason
from sqswatcher.rules.verdict import Case

# The first bar after a job was seen waiting beside an idle node lasts this many pending_graces.
GRACES_PER_BAR = 10


class Batch(NamedTuple):
    """The waiting jobs of one kind."""

    owner: str
    need: Need
    size: int
    first: str


class Stalls:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._grace = case.settings.cluster.pending_grace

    def current(self, key: str, batch: Batch) -> Stall:
        """A bar is lifted when such jobs start in its pools after all."""
        stall = self._case.books.stalls.get(key, Stall())
        if (bar := stall.bar) and batch.size < bar.waiting:
            there = self._running(batch.owner, bar.pools)
            return replace(stall, bar=None) if there > bar.running_there else stall
        return stall

    def barred(self, stall: Stall) -> tuple[str, ...]:
        return stall.bar.pools if stall.bar and self._case.now < stall.bar.until else ()

    def on_trial(self, stall: Stall, batch: Batch) -> bool:
        """Whether to provide for only one of the jobs, until more of them are seen to run."""
        bar = stall.bar
        return bool(
            bar and (batch.size >= bar.waiting or self._running(batch.owner) <= bar.running)
        )

    def watch(self, stall: Stall, fit: Fit, batch: Batch) -> Stall:
        """Follow jobs that seem able to start now."""
        case = self._case
        idle = {f"node {b.node_id}": case.books.nodes[b.node_id or 0] for b in fit.present}
        if not idle and not (fit.runs and fit.runs[0][1] is Kind.BUSY):
            return replace(stall, watched="", since=0)
        longest = max(idle, key=lambda key: idleness.idle_seconds(idle[key], case), default=None)
        if stall.watched not in (idle or [f"job {batch.first}"]) or case.census.blind_seconds:
            return replace(stall, watched=longest or f"job {batch.first}", since=case.now)
        if case.now < stall.since + self._grace:
            return stall
        if longest is None:
            return replace(stall, passed_over=batch.first, watched="", since=0)
        node = idle[longest]
        if idleness.idle_seconds(node, case) < self._grace:
            return stall
        text = (
            f"it stayed waiting for {format_duration(self._grace)} beside {node.label}, which was"
            " idle and seemed to fit it; check quotas, limits and what that node really offers"
        )
        pools = {*self.barred(stall), node.pool or ""}
        return self._bar(
            stall, pools, Reason("stalled", text), batch, [n.id for n in idle.values()]
        )

    def gather(self, stall: Stall, idle: Collection[Bin], first: str) -> tuple[Stall, bool]:
        """Follow a job for which idle nodes are kept. Says whether they have been for too long."""
        case = self._case
        if not idle:
            return replace(stall, gathering=None, gathering_since=0), False
        if stall.gathering != first:
            return replace(stall, gathering=first, gathering_since=case.now), False
        limit = min(case.settings.pools[each.pool or ""].gather_limit for each in idle)
        return stall, case.now >= stall.gathering_since + limit

    def give_up(self, stall: Stall, batch: Batch, why: Reason | None) -> Stall:
        """Let the nodes go, and launch none for this job for a while, or they would only return."""
        waited = self._case.now - stall.gathering_since
        text = f"its nodes could not all be had in {format_duration(waited)}, so they were let go"
        reason = Reason("gave_up", f"{text} ({why.text})" if why else text)
        return self._bar(stall, self._case.settings.pools.keys(), reason, batch, ())

    def _bar(
        self,
        stall: Stall,
        pools: Collection[str],
        why: Reason,
        batch: Batch,
        beside: Collection[int],
    ) -> Stall:
        strikes = stall.bar.strikes + 1 if stall.bar else 1
        until = self._case.now + back_off(GRACES_PER_BAR * self._grace, strikes)
        counts = batch.size, self._running(batch.owner), self._running(batch.owner, pools)
        nodes = {*beside, *(stall.bar.beside if stall.bar else ())} & self._case.books.nodes.keys()
        bar = Bar(tuple(sorted(pools)), why, strikes, until, *counts, tuple(sorted(nodes)))
        return Stall(bar=bar)

    def _running(self, owner: str, pools: Collection[str] | None = None) -> int:
        by_pool = self._jobs.get(owner, Counter())
        return by_pool.total() if pools is None else sum(by_pool[pool] for pool in pools)

    @cached_property
    def _jobs(self) -> dict[str, Counter[str | None]]:
        jobs: dict[str, Counter[str | None]] = {}
        for name, host in self._case.world.scheduler.hosts.items():
            node = self._case.live_hosts.get(name)
            for job in host.jobs:
                jobs.setdefault(job.owner, Counter())[node.pool if node else None] += 1
        return jobs


def stall_key(owner: str, need: Need) -> str:
    """It is stored, so what goes into it is spelt out and must not change."""

    def amounts(each: Resources) -> str:
        return f"Resources(slots={each.slots}, memory={each.memory}, gpus={each.gpus})"

    sizes = [amounts(need.each), need.parts, amounts(need.per_node), need.min_nodes, need.max_nodes]
    rest = [need.least_memory, need.exclusive, need.wants, need.licences]
    text = f"({owner!r}, ({', '.join(map(str, sizes + rest))}))"
    return hashlib.sha256(text.encode()).hexdigest()[:16]
