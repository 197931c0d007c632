"""Notices when our picture of a kind of job is wrong, and stops paying for it.

No listing shows every quota and rule that a scheduler applies. So a job that should have started,
and has not, is believed over our own arithmetic.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from nodecore.durations import format_duration
from sqswatcher.rules import idleness
from sqswatcher.rules.growth.fitting import Bin, Fit, Kind
from sqswatcher.rules.growth.records import Bar, Stall, back_off
from sqswatcher.rules.node import Reason
from sqswatcher.rules.verdict import Case

# The first bar after a job was seen waiting beside an idle node lasts this many pending_graces.
GRACES_PER_BAR = 10


class Stalls:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._grace = case.settings.cluster.pending_grace

    def current(self, key: str, owner: str) -> Stall:
        """A bar is lifted when the owner's jobs start in its pools after all."""
        stall = self._case.books.stalls.get(key, Stall())
        if stall.bar and self._running(owner, stall.bar.pools) > stall.bar.running_there:
            return replace(stall, bar=None)
        return stall

    def barred(self, stall: Stall) -> tuple[str, ...]:
        return stall.bar.pools if stall.bar and self._case.now < stall.bar.until else ()

    def on_trial(self, stall: Stall, owner: str) -> bool:
        """Whether to provide for only one of the jobs, until the owner is seen to run more."""
        return stall.bar is not None and self._running(owner) <= stall.bar.running

    def watch(self, stall: Stall, fit: Fit, first: str, owner: str) -> Stall:
        """Follow jobs that seem able to start now."""
        case, idle = self._case, fit.present[0] if fit.present else None
        if not idle and not (fit.runs and fit.runs[0][1] is Kind.BUSY):
            return replace(stall, watched="", since=0)
        watched = f"node {idle.node_id}" if idle else f"job {first}"
        if watched != stall.watched or case.census.blind_seconds:
            return replace(stall, watched=watched, since=case.now)
        if case.now < stall.since + self._grace:
            return stall
        if not idle:
            return replace(stall, passed_over=first, watched="", since=0)
        node = case.books.nodes[idle.node_id or 0]
        if idleness.idle_seconds(node, case) < self._grace:
            return stall
        text = (
            f"it stayed waiting for {format_duration(self._grace)} beside {node.label}, which was"
            " idle and seemed to fit it; check quotas, limits and what that node really offers"
        )
        reason = Reason("stalled", text)
        return self._bar(stall, {*self.barred(stall), node.pool or ""}, reason, owner)

    def gather(self, stall: Stall, idle: Collection[Bin], first: str) -> tuple[Stall, bool]:
        """Follow a job for which idle nodes are kept. Says whether they have been for too long."""
        case = self._case
        if not idle:
            return replace(stall, gathering=None, gathering_since=0), False
        if stall.gathering != first:
            return replace(stall, gathering=first, gathering_since=case.now), False
        limit = min(case.settings.pools[each.pool or ""].gather_limit for each in idle)
        return stall, case.now >= stall.gathering_since + limit

    def give_up(self, stall: Stall, owner: str, why: Reason | None) -> Stall:
        """Let the nodes go, and launch none for this job for a while, or they would only return."""
        waited = self._case.now - stall.gathering_since
        text = f"its nodes could not all be had in {format_duration(waited)}, so they were let go"
        reason = Reason("gave_up", f"{text} ({why.text})" if why else text)
        return self._bar(stall, self._case.settings.pools.keys(), reason, owner)

    def _bar(self, stall: Stall, pools: Collection[str], reason: Reason, owner: str) -> Stall:
        strikes = stall.bar.strikes + 1 if stall.bar else 1
        until = self._case.now + back_off(GRACES_PER_BAR * self._grace, strikes)
        running = self._running(owner), self._running(owner, pools)
        return Stall(bar=Bar(tuple(sorted(pools)), reason, strikes, until, *running))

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
