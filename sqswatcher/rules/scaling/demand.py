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

# Each job group is compared with every node, so this limit bounds the time that a pass takes.
MAX_JOB_GROUPS = 1000

_FAR_BACK = Reason(ReasonCode.FAR_BACK, f"over {MAX_JOB_GROUPS} other kinds of job are ahead of it")
_FAILED = Reason(ReasonCode.SCALING_FAILED, "a bug in nodectl prevents launching nodes")

Key = tuple[str, ResourceRequest]
"""Identifies a job group: jobs with the same owner and resource request are planned together."""


@dataclass
class ScalingPlan:
    requests: Sequence[PendingJob] = ()
    launches: dict[str, int] = field(default_factory=dict)
    """How many more nodes each pool should launch."""
    kept: dict[int, str] = field(default_factory=dict)
    """The idle nodes that waiting jobs need: node id to the id of one such job."""
    blocked: set[str] = field(default_factory=set)
    """The pools that would launch nodes if they were not blocked."""
    stalls: Mapping[str, StalledJobs] | None = None
    """None if the waiting jobs were not read."""
    reasons: dict[Key, list[tuple[int, Reason]]] = field(default_factory=dict)
    """For each job group, in queue order: a number of jobs, and why they wait."""
    bug: Exception | None = None
    """The exception that prevented planning, if any."""

    def jobs_to_retry(self, given_up: Collection[str]) -> list[str]:
        """Return the jobs that the scheduler has given up on, but that would fit now."""
        explained = self.explain() if given_up else ()
        return [
            r.id for r, reason in explained if r.id in given_up and reason.code is ReasonCode.FITS
        ]

    def explain(self) -> Iterator[tuple[PendingJob, Reason]]:
        """Yield each job and its reason. An array is split if its tasks have different reasons."""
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
        _Planner(context, pending_jobs, pools).plan()
        if pending_jobs.requests
        else ScalingPlan(stalls={})
    )


def failed(context: Context, bug: Exception) -> ScalingPlan:
    pending_jobs = context.observed.pending_jobs
    return ScalingPlan(
        pending_jobs.requests if pending_jobs else (), kept=_still_kept(context), bug=bug
    )


def _still_kept(context: Context) -> dict[int, str]:
    """Keep the same idle nodes when the waiting jobs cannot be read, since they may still wait."""
    return {
        node.id: "(the job list cannot be read)"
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
        self._pending_jobs = pending_jobs
        self._pools = pools
        self._supplies = pool_headrooms(context.observed, pending_jobs, pools)
        self._packer = Packer(
            bins(context.observed, context.stored, pending_jobs, pools, self._supplies)
        )
        self._licences = dict(pending_jobs.licences)
        self._stalls = StallDetector(context)
        self._records: dict[str, StalledJobs] = {}
        self._plan = ScalingPlan(pending_jobs.requests, stalls=self._records)

    def plan(self) -> ScalingPlan:
        counts: dict[Key, int] = defaultdict(int)
        firsts: dict[Key, str] = {}
        for job, owner, need, count in self._pending_jobs.requests:
            if isinstance(need, ResourceRequest) and (
                len(counts) < MAX_JOB_GROUPS or (owner, need) in counts
            ):
                counts[owner, need] += count
                firsts.setdefault((owner, need), job)
        for key, count in counts.items():
            self._plan.reasons[key] = self._plan_group(JobGroup(*key, count, firsts[key]))
        for name, supply in self._supplies.items():
            # A breaker trial is a single node. A multi-node job never asks for just one, so
            # request the trial here.
            trial = self._pools[name].record.breaker and name in self._plan.blocked
            self._plan.launches[name] = supply.launched or (supply.headroom if trial else 0)
        return self._plan

    def _plan_group(self, group: JobGroup) -> list[tuple[int, Reason]]:
        owner, need, count, first = group
        key = stall_key(owner, need)
        stall = self._stalls.current(key, group)
        blocked_pools = self._stalls.blocked_pools(stall)
        fitting = self._fitting(need)
        usable = [supply for supply in fitting if supply.pool not in blocked_pools]
        bins = self._packer.candidates(need)
        if stall.block:
            tried = set(stall.block.idle_nodes)
            bins = [
                each
                for each in bins
                if each.pool not in blocked_pools and each.node_id not in tried
            ]
        if stall.passed_over == first:
            bins = [each for each in bins if each.kind is not BinKind.BUSY]
        licensed, scarce = self._licensed(need, count)
        allowed = min(licensed, 1) if self._stalls.on_trial(stall, group) else licensed
        packed = self._packer.place(need, allowed, bins, usable)
        for name, amount in need.licences:
            self._licences[name] = self._licences.get(name, 0) - amount * packed.count
        rest = self._unplaced(need, fitting, usable, stall) if packed.count < allowed else None
        stall = self._keep_nodes(stall, packed, rest, bins, group)
        if stall != StalledJobs():
            self._records[key] = stall
        runs = [
            (n, pending_reasons.placed(kind, self._pools.get(pool or "")))
            for n, kind, pool in packed.runs
        ]
        rest = rest or (self._blocked(stall) if stall.block else None)
        if rest and licensed > packed.count:
            runs.append((licensed - packed.count, rest))
        if count > licensed:
            runs.append(
                (count - licensed, Reason(ReasonCode.LICENCE, f"waiting for the licence {scarce}"))
            )
        return runs

    def _fitting(self, need: ResourceRequest) -> list[PoolHeadroom]:
        """Return the pools whose nodes fit a share of the job: settings order, GPU pools last."""
        fitting = [
            supply
            for supply in self._supplies.values()
            if suits(supply.labels, need.required_labels)
            and supply.bin().parts(need) >= need.min_parts_per_node
        ]
        return sorted(fitting, key=lambda supply: supply.spec.gpus > 0)

    def _licensed(self, need: ResourceRequest, count: int) -> tuple[int, str]:
        """Return how many of the jobs can get licences, and which licence runs out first."""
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
            return Reason(ReasonCode.STALLED, "waiting for one similar job to start as a trial")
        left = format_duration(stall.block.until - self._context.now)
        return Reason(stall.block.reason.code, f"{stall.block.reason.text}; next try in {left}")

    def _keep_nodes(
        self,
        stall: StalledJobs,
        packed: PackResult,
        rest: Reason | None,
        bins: Sequence[Bin],
        group: JobGroup,
    ) -> StalledJobs:
        need, first, gathered = group.need, group.first, packed.gathered
        if (
            rest
            and need.parts > 1
            and not packed.runs
            and rest.code not in (ReasonCode.TOO_BIG, ReasonCode.NO_POOL)
        ):
            gathered = _enough(need, [each for each in bins if each.kind is BinKind.IDLE])
        stall = self._stalls.watch(stall, packed, group)
        stall, overdue = self._stalls.gather(stall, gathered, first)
        # A job that only waits for busy nodes causes no launches, so it needs no launch block.
        if overdue and not (rest and rest.code in (ReasonCode.MAX_SIZE, ReasonCode.SCALE_UP_OFF)):
            stall = self._stalls.give_up(stall, group, rest)
        for each in (*packed.present, *(() if overdue else gathered)):
            self._plan.kept.setdefault(each.node_id or 0, first)
        return stall


def _enough(need: ResourceRequest, bins: Sequence[Bin]) -> list[Bin]:
    """Return as many of the bins as one job could use."""
    chosen: list[Bin] = []
    left = need.parts
    for each in bins:
        if (left > 0 or len(chosen) < need.min_nodes) and (parts := each.parts(need)):
            chosen.append(each)
            left -= parts
    return chosen
