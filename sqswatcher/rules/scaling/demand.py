"""Fits the waiting jobs onto free, booting and then new nodes, and says why each one waits."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodecore.durations import format_duration
from schedulers.pending import PendingJob, PendingJobs, PendingReason, ResourceRequest
from sqswatcher.model.pool import StalledJobs
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.context import Context
from sqswatcher.rules.lifecycle import idle
from sqswatcher.rules.scaling import pending_reasons
from sqswatcher.rules.scaling.binpack import Bin, BinKind, Packer, PackResult, PoolHeadroom, suits
from sqswatcher.rules.scaling.pools import PoolView
from sqswatcher.rules.scaling.stalled_jobs import JobGroup, StallDetector, stall_key
from sqswatcher.rules.scaling.supply import bins, pool_headrooms

# Each kind of job is compared with every node, so this bounds the time that a pass takes.
MOST_KINDS = 1000

_FAR_BACK = Reason(ReasonCode.FAR_BACK, f"over {MOST_KINDS} other kinds of job are ahead of it")
_FAILED = Reason(ReasonCode.SCALING_FAILED, "a bug in nodectl keeps it from launching nodes")

Key = tuple[str, ResourceRequest]
"""Jobs of one owner that need the same are one kind, and share their fate."""


@dataclass
class ScalingPlan:
    requests: Sequence[PendingJob] = ()
    launches: dict[str, int] = field(default_factory=dict)
    """How many more nodes are wanted of each pool."""
    kept: dict[int, str] = field(default_factory=dict)
    """The idle nodes that waiting jobs need, each with such a job."""
    blocked: set[str] = field(default_factory=set)
    """The pools that would launch, were they not halted."""
    stalls: Mapping[str, StalledJobs] | None = None
    """None if the backlog was not read."""
    reasons: dict[Key, list[tuple[int, Reason]]] = field(default_factory=dict)
    """For each kind, in order: so many jobs, and their reason."""
    bug: Exception | None = None
    """Why it could not be worked out."""

    def jobs_to_retry(self, given_up: Collection[str]) -> list[str]:
        """Of the jobs that the scheduler has given up on, those for which there is now room."""
        explained = self.explain() if given_up else ()
        return [
            r.id for r, reason in explained if r.id in given_up and reason.code is ReasonCode.FITS
        ]

    def explain(self) -> Iterator[tuple[PendingJob, Reason]]:
        """An array comes in several pieces if its tasks wait for different reasons."""
        left = {key: runs[::-1] for key, runs in self.reasons.items()}
        for request in self.requests:
            if isinstance(request.need, PendingReason):
                yield request, Reason(ReasonCode(request.need.code), request.need.text)
                continue
            count, runs = request.tasks, left.get((request.owner, request.need), [])
            while count:
                size, reason = runs.pop() if runs else (count, _FAILED if self.bug else _FAR_BACK)
                yield request._replace(tasks=min(size, count)), reason
                if size > count:
                    runs.append((size - count, reason))
                count -= min(size, count)


def plan_scale_up(context: Context, pools: Mapping[str, PoolView]) -> ScalingPlan:
    pending_jobs = context.observed.pending_jobs
    if pending_jobs is None:
        return ScalingPlan(kept=_still_kept(context))
    return (
        _Planner(context, pending_jobs, pools).meet()
        if pending_jobs.requests
        else ScalingPlan(stalls={})
    )


def failed(context: Context, bug: Exception) -> ScalingPlan:
    pending_jobs = context.observed.pending_jobs
    return ScalingPlan(
        pending_jobs.requests if pending_jobs else (), kept=_still_kept(context), bug=bug
    )


def _still_kept(context: Context) -> dict[int, str]:
    """That the waiting jobs cannot be read does not show that they have gone."""
    return {
        node.id: "(the list cannot be read)"
        for node in context.stored.nodes.values()
        if node.kept_for_job
        and node.pool in context.settings.pools
        and idle.idle_seconds(node, context) < context.pool(node).gather_limit
    }


class _Planner:
    def __init__(
        self, context: Context, pending_jobs: PendingJobs, pools: Mapping[str, PoolView]
    ) -> None:
        self._context = context
        self._backlog = pending_jobs
        self._pools = pools
        self._supplies = pool_headrooms(context.observed, pending_jobs, pools)
        self._packer = Packer(
            bins(context.observed, context.stored, pending_jobs, pools, self._supplies)
        )
        self._licences = dict(pending_jobs.licences)
        self._stalls = StallDetector(context)
        self._records: dict[str, StalledJobs] = {}
        self._plan = ScalingPlan(pending_jobs.requests, stalls=self._records)

    def meet(self) -> ScalingPlan:
        counts: dict[Key, int] = defaultdict(int)
        firsts: dict[Key, str] = {}
        for job, owner, need, count in self._backlog.requests:
            if isinstance(need, ResourceRequest) and (
                len(counts) < MOST_KINDS or (owner, need) in counts
            ):
                counts[owner, need] += count
                firsts.setdefault((owner, need), job)
        for key, count in counts.items():
            self._plan.reasons[key] = self._provide(JobGroup(*key, count, firsts[key]))
        for name, supply in self._supplies.items():
            # A trial is one node, for which no job that spans several would ever ask.
            trial = self._pools[name].record.breaker and name in self._plan.blocked
            self._plan.launches[name] = supply.launched or (supply.headroom if trial else 0)
        return self._plan

    def _provide(self, batch: JobGroup) -> list[tuple[int, Reason]]:
        owner, need, count, first = batch
        key = stall_key(owner, need)
        stall = self._stalls.current(key, batch)
        barred = self._stalls.blocked_pools(stall)
        fitting = self._fitting(need)
        usable = [supply for supply in fitting if supply.pool not in barred]
        bins = self._packer.candidates(need)
        if stall.block:
            tried = set(stall.block.beside)
            bins = [each for each in bins if each.pool not in barred and each.node_id not in tried]
        if stall.passed_over == first:
            bins = [each for each in bins if each.kind is not BinKind.BUSY]
        licensed, scarce = self._licensed(need, count)
        allowed = min(licensed, 1) if self._stalls.on_trial(stall, batch) else licensed
        fit = self._packer.place(need, allowed, bins, usable)
        for name, amount in need.licences:
            self._licences[name] = self._licences.get(name, 0) - amount * fit.count
        rest = self._unplaced(need, fitting, usable, stall) if fit.count < allowed else None
        stall = self._keep_nodes(stall, fit, rest, bins, batch)
        if stall != StalledJobs():
            self._records[key] = stall
        runs = [
            (n, pending_reasons.placed(kind, self._pools.get(pool or "")))
            for n, kind, pool in fit.runs
        ]
        rest = rest or (self._blocked(stall) if stall.block else None)
        if rest and licensed > fit.count:
            runs.append((licensed - fit.count, rest))
        if count > licensed:
            runs.append(
                (count - licensed, Reason(ReasonCode.LICENCE, f"it waits for the licence {scarce}"))
            )
        return runs

    def _fitting(self, need: ResourceRequest) -> list[PoolHeadroom]:
        """The pools whose nodes could take a share of it: in the settings' order, GPUs last."""
        fitting = [
            supply
            for supply in self._supplies.values()
            if suits(supply.labels, need.wants) and supply.bin().parts(need) >= need.least_parts
        ]
        return sorted(fitting, key=lambda supply: supply.spec.gpus > 0)

    def _licensed(self, need: ResourceRequest, count: int) -> tuple[int, str]:
        """For how many of the jobs there are licences, and which runs out first."""
        shares = [
            (int(min(max(0, self._licences.get(name, 0)) / amount, count)), name)
            for name, amount in need.licences
            if 0 < amount < math.inf
        ]
        return min([(count, ""), *shares])

    def _unplaced(
        self,
        need: ResourceRequest,
        fitting: Sequence[PoolHeadroom],
        usable: Sequence[PoolHeadroom],
        stall: StalledJobs,
    ) -> Reason:
        if not fitting:
            others = [pool for name, pool in self._pools.items() if name not in self._supplies]
            return pending_reasons.misfit(need, list(self._supplies.values()), others)
        nodes = sum(supply.most for supply in fitting)
        parts = sum(supply.most * supply.bin().parts(need) for supply in fitting)
        if need.parts > 1 and (nodes < need.min_nodes or parts < need.parts):
            return pending_reasons.too_wide(nodes)
        if not usable:
            return self._blocked(stall)
        self._plan.blocked.update(supply.pool for supply in usable)
        return pending_reasons.unplaced(
            [self._pools[supply.pool] for supply in usable], self._supplies
        )

    def _blocked(self, stall: StalledJobs) -> Reason:
        if stall.block is None or self._context.now >= stall.block.until:
            return Reason(ReasonCode.STALLED, "one job like it is being tried first")
        left = format_duration(stall.block.until - self._context.now)
        return Reason(stall.block.reason.code, f"{stall.block.reason.text}; next try in {left}")

    def _keep_nodes(
        self,
        stall: StalledJobs,
        fit: PackResult,
        rest: Reason | None,
        bins: Sequence[Bin],
        batch: JobGroup,
    ) -> StalledJobs:
        need, first, gathered = batch.need, batch.first, fit.gathered
        if (
            rest
            and need.parts > 1
            and not fit.runs
            and rest.code not in (ReasonCode.TOO_BIG, ReasonCode.NO_POOL)
        ):
            gathered = _enough(need, [each for each in bins if each.kind is BinKind.IDLE])
        stall = self._stalls.watch(stall, fit, batch)
        stall, overdue = self._stalls.gather(stall, gathered, first)
        # A job that only waits for busy nodes costs no launches, and so needs no bar.
        if overdue and not (rest and rest.code in (ReasonCode.MAX_SIZE, ReasonCode.SCALE_UP_OFF)):
            stall = self._stalls.give_up(stall, batch, rest)
        for each in (*fit.present, *(() if overdue else gathered)):
            self._plan.kept.setdefault(each.node_id or 0, first)
        return stall


def _enough(need: ResourceRequest, bins: Sequence[Bin]) -> list[Bin]:
    """As many of the bins as one job could use."""
    chosen: list[Bin] = []
    left = need.parts
    for each in bins:
        if (left > 0 or len(chosen) < need.min_nodes) and (parts := each.parts(need)):
            chosen.append(each)
            left -= parts
    return chosen
