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

from nodecore.backoff import backoff_seconds
from nodecore.durations import format_duration
from schedulers.pending import ResourceRequest, Resources
from sqswatcher.model.pool import LONGEST_BLOCK_SECONDS, LaunchBlock, StalledJobs
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.context import Context
from sqswatcher.rules.lifecycle.idle import idle_seconds
from sqswatcher.rules.scaling.binpack import Bin, BinKind, PackResult

# The first bar after a job was seen waiting beside an idle node lasts this many pending_graces.
GRACES_PER_BLOCK = 10


class JobGroup(NamedTuple):
    """The waiting jobs of one kind."""

    owner: str
    need: ResourceRequest
    size: int
    first: str


class StallDetector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._grace = context.settings.cluster.pending_grace

    def current(self, key: str, batch: JobGroup) -> StalledJobs:
        """A bar is lifted when such jobs start in its pools after all."""
        stall = self._context.stored.stalls.get(key, StalledJobs())
        if (bar := stall.block) and batch.size < bar.waiting:
            there = self._running(batch.owner, bar.pools)
            return replace(stall, block=None) if there > bar.running_there else stall
        return stall

    def blocked_pools(self, stall: StalledJobs) -> tuple[str, ...]:
        return stall.block.pools if stall.block and self._context.now < stall.block.until else ()

    def on_trial(self, stall: StalledJobs, batch: JobGroup) -> bool:
        """Whether to provide for only one of the jobs, until more of them are seen to run."""
        bar = stall.block
        return bool(
            bar and (batch.size >= bar.waiting or self._running(batch.owner) <= bar.running)
        )

    def watch(self, stall: StalledJobs, fit: PackResult, batch: JobGroup) -> StalledJobs:
        """Follow jobs that seem able to start now."""
        context = self._context
        idle = {f"node {b.node_id}": context.stored.nodes[b.node_id or 0] for b in fit.present}
        if not idle and not (fit.runs and fit.runs[0][1] is BinKind.BUSY):
            return replace(stall, watched="", since=0)
        longest = max(idle, key=lambda key: idle_seconds(idle[key], context), default=None)
        if stall.watched not in (idle or [f"job {batch.first}"]) or context.sync.unobserved_seconds:
            return replace(stall, watched=longest or f"job {batch.first}", since=context.now)
        if context.now < stall.since + self._grace:
            return stall
        if longest is None:
            return replace(stall, passed_over=batch.first, watched="", since=0)
        node = idle[longest]
        if idle_seconds(node, context) < self._grace:
            return stall
        text = (
            f"it stayed waiting for {format_duration(self._grace)} beside {node.label}, which was"
            " idle and seemed to fit it; check quotas, limits and what that node really offers"
        )
        pools = {*self.blocked_pools(stall), node.pool or ""}
        return self._block(
            stall, pools, Reason(ReasonCode.STALLED, text), batch, [n.id for n in idle.values()]
        )

    def gather(
        self, stall: StalledJobs, idle: Collection[Bin], first: str
    ) -> tuple[StalledJobs, bool]:
        """Follow a job for which idle nodes are kept. Says whether they have been for too long."""
        context = self._context
        if not idle:
            return replace(stall, gathering=None, gathering_since=0), False
        if stall.gathering != first:
            return replace(stall, gathering=first, gathering_since=context.now), False
        limit = min(context.settings.pools[each.pool or ""].gather_limit for each in idle)
        return stall, context.now >= stall.gathering_since + limit

    def give_up(self, stall: StalledJobs, batch: JobGroup, why: Reason | None) -> StalledJobs:
        """Let the nodes go, and launch none for this job for a while, or they would only return."""
        waited = self._context.now - stall.gathering_since
        text = f"its nodes could not all be had in {format_duration(waited)}, so they were let go"
        reason = Reason(ReasonCode.GAVE_UP, f"{text} ({why.text})" if why else text)
        return self._block(stall, self._context.settings.pools.keys(), reason, batch, ())

    def _block(
        self,
        stall: StalledJobs,
        pools: Collection[str],
        why: Reason,
        batch: JobGroup,
        beside: Collection[int],
    ) -> StalledJobs:
        failures = stall.block.failures + 1 if stall.block else 1
        until = self._context.now + backoff_seconds(
            GRACES_PER_BLOCK * self._grace, failures, LONGEST_BLOCK_SECONDS
        )
        counts = batch.size, self._running(batch.owner), self._running(batch.owner, pools)
        nodes = {
            *beside,
            *(stall.block.beside if stall.block else ()),
        } & self._context.stored.nodes.keys()
        bar = LaunchBlock(tuple(sorted(pools)), why, failures, until, *counts, tuple(sorted(nodes)))
        return StalledJobs(block=bar)

    def _running(self, owner: str, pools: Collection[str] | None = None) -> int:
        by_pool = self._jobs.get(owner, Counter())
        return by_pool.total() if pools is None else sum(by_pool[pool] for pool in pools)

    @cached_property
    def _jobs(self) -> dict[str, Counter[str | None]]:
        jobs: dict[str, Counter[str | None]] = {}
        for name, host in self._context.observed.scheduler.hosts.items():
            node = self._context.live_hosts.get(name)
            for job in host.jobs:
                jobs.setdefault(job.owner, Counter())[node.pool if node else None] += 1
        return jobs


def stall_key(owner: str, need: ResourceRequest) -> str:
    """It is stored, so what goes into it is spelt out and must not change."""

    def amounts(each: Resources) -> str:
        return f"Resources(slots={each.slots}, memory={each.memory}, gpus={each.gpus})"

    sizes = [amounts(need.each), need.parts, amounts(need.per_node), need.min_nodes, need.max_nodes]
    rest = [need.least_memory, need.exclusive, need.wants, need.licences]
    text = f"({owner!r}, ({', '.join(map(str, sizes + rest))}))"
    return hashlib.sha256(text.encode()).hexdigest()[:16]
