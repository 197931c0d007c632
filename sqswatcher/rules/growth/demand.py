"""Fits the waiting jobs onto free, booting and then new nodes, and says why each one waits."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nodecore.durations import format_duration
from schedulers.backlog import Backlog, Need, Obstacle, Request
from sqswatcher.rules import idleness
from sqswatcher.rules.growth import stock, wording
from sqswatcher.rules.growth.fitting import Bin, Fit, Kind, Packer, Supply, suits
from sqswatcher.rules.growth.pools import Pool
from sqswatcher.rules.growth.records import Stall
from sqswatcher.rules.growth.stalls import Batch, Stalls, stall_key
from sqswatcher.rules.node import Reason
from sqswatcher.rules.verdict import Case

# Each kind of job is compared with every node, so this bounds the time that a pass takes.
MOST_KINDS = 1000

_FAR_BACK = Reason("far_back", f"over {MOST_KINDS} other kinds of job are ahead of it")
_FAILED = Reason("scaling_failed", "a bug in nodectl keeps it from launching nodes")

Key = tuple[str, Need]
"""Jobs of one owner that need the same are one kind, and share their fate."""


@dataclass
class Outlook:
    requests: Sequence[Request] = ()
    launches: dict[str, int] = field(default_factory=dict)
    """How many more nodes are wanted of each pool."""
    kept: dict[int, str] = field(default_factory=dict)
    """The idle nodes that waiting jobs need, each with such a job."""
    blocked: set[str] = field(default_factory=set)
    """The pools that would launch, were they not halted."""
    stalls: Mapping[str, Stall] | None = None
    """None if the backlog was not read."""
    reasons: dict[Key, list[tuple[int, Reason]]] = field(default_factory=dict)
    """For each kind, in order: so many jobs, and their reason."""
    bug: Exception | None = None
    """Why it could not be worked out."""

    def revivable(self, shelved: Collection[str]) -> list[str]:
        """Those of the shelved jobs for which there is now room."""
        explained = self.explain() if shelved else ()
        return [r.id for r, reason in explained if r.id in shelved and reason.code == "fits"]

    def explain(self) -> Iterator[tuple[Request, Reason]]:
        """An array comes in several pieces if its tasks wait for different reasons."""
        left = {key: runs[::-1] for key, runs in self.reasons.items()}
        for request in self.requests:
            if isinstance(request.need, Obstacle):
                yield request, Reason(*request.need)
                continue
            count, runs = request.tasks, left.get((request.owner, request.need), [])
            while count:
                size, reason = runs.pop() if runs else (count, _FAILED if self.bug else _FAR_BACK)
                yield request._replace(tasks=min(size, count)), reason
                if size > count:
                    runs.append((size - count, reason))
                count -= min(size, count)


def foresee(case: Case, pools: Mapping[str, Pool]) -> Outlook:
    backlog = case.world.backlog
    if backlog is None:
        return Outlook(kept=_still_kept(case))
    return _Demand(case, backlog, pools).meet() if backlog.requests else Outlook(stalls={})


def failed(case: Case, bug: Exception) -> Outlook:
    backlog = case.world.backlog
    return Outlook(backlog.requests if backlog else (), kept=_still_kept(case), bug=bug)


def _still_kept(case: Case) -> dict[int, str]:
    """That the waiting jobs cannot be read does not show that they have gone."""
    return {
        node.id: "(the list cannot be read)"
        for node in case.books.nodes.values()
        if node.reason.code == "needed"
        and node.pool in case.settings.pools
        and idleness.idle_seconds(node, case) < case.pool(node).gather_limit
    }


class _Demand:
    def __init__(self, case: Case, backlog: Backlog, pools: Mapping[str, Pool]) -> None:
        self._case = case
        self._backlog = backlog
        self._pools = pools
        self._supplies = stock.supplies(case.world, backlog, pools)
        self._packer = Packer(stock.bins(case.world, case.books, backlog, pools, self._supplies))
        self._licences = dict(backlog.licences)
        self._stalls = Stalls(case)
        self._records: dict[str, Stall] = {}
        self._outlook = Outlook(backlog.requests, stalls=self._records)

    def meet(self) -> Outlook:
        counts: dict[Key, int] = defaultdict(int)
        firsts: dict[Key, str] = {}
        for job, owner, need, count in self._backlog.requests:
            if isinstance(need, Need) and (len(counts) < MOST_KINDS or (owner, need) in counts):
                counts[owner, need] += count
                firsts.setdefault((owner, need), job)
        for key, count in counts.items():
            self._outlook.reasons[key] = self._provide(Batch(*key, count, firsts[key]))
        for name, supply in self._supplies.items():
            # A trial is one node, for which no job that spans several would ever ask.
            trial = self._pools[name].record.breaker and name in self._outlook.blocked
            self._outlook.launches[name] = supply.launched or (supply.headroom if trial else 0)
        return self._outlook

    def _provide(self, batch: Batch) -> list[tuple[int, Reason]]:
        owner, need, count, first = batch
        key = stall_key(owner, need)
        stall = self._stalls.current(key, batch)
        barred = self._stalls.barred(stall)
        fitting = self._fitting(need)
        usable = [supply for supply in fitting if supply.pool not in barred]
        bins = self._packer.candidates(need)
        if stall.bar:
            tried = set(stall.bar.beside)
            bins = [each for each in bins if each.pool not in barred and each.node_id not in tried]
        if stall.passed_over == first:
            bins = [each for each in bins if each.kind is not Kind.BUSY]
        licensed, scarce = self._licensed(need, count)
        allowed = min(licensed, 1) if self._stalls.on_trial(stall, batch) else licensed
        fit = self._packer.place(need, allowed, bins, usable)
        for name, amount in need.licences:
            self._licences[name] = self._licences.get(name, 0) - amount * fit.count
        rest = self._unplaced(need, fitting, usable, stall) if fit.count < allowed else None
        stall = self._keep_nodes(stall, fit, rest, bins, batch)
        if stall != Stall():
            self._records[key] = stall
        runs = [
            (n, wording.placed(kind, self._pools.get(pool or ""))) for n, kind, pool in fit.runs
        ]
        rest = rest or (self._barred(stall) if stall.bar else None)
        if rest and licensed > fit.count:
            runs.append((licensed - fit.count, rest))
        if count > licensed:
            runs.append((count - licensed, Reason("licence", f"it waits for the licence {scarce}")))
        return runs

    def _fitting(self, need: Need) -> list[Supply]:
        """The pools whose nodes could take a share of it: in the settings' order, GPUs last."""
        fitting = [
            supply
            for supply in self._supplies.values()
            if suits(supply.labels, need.wants) and supply.bin().parts(need) >= need.least_parts
        ]
        return sorted(fitting, key=lambda supply: supply.shape.gpus > 0)

    def _licensed(self, need: Need, count: int) -> tuple[int, str]:
        """For how many of the jobs there are licences, and which runs out first."""
        shares = [
            (int(min(max(0, self._licences.get(name, 0)) / amount, count)), name)
            for name, amount in need.licences
            if 0 < amount < math.inf
        ]
        return min([(count, ""), *shares])

    def _unplaced(
        self, need: Need, fitting: Sequence[Supply], usable: Sequence[Supply], stall: Stall
    ) -> Reason:
        if not fitting:
            others = [pool for name, pool in self._pools.items() if name not in self._supplies]
            return wording.misfit(need, list(self._supplies.values()), others)
        nodes = sum(supply.most for supply in fitting)
        parts = sum(supply.most * supply.bin().parts(need) for supply in fitting)
        if need.parts > 1 and (nodes < need.min_nodes or parts < need.parts):
            return wording.too_wide(nodes)
        if not usable:
            return self._barred(stall)
        self._outlook.blocked.update(supply.pool for supply in usable)
        return wording.unplaced([self._pools[supply.pool] for supply in usable], self._supplies)

    def _barred(self, stall: Stall) -> Reason:
        if stall.bar is None or self._case.now >= stall.bar.until:
            return Reason("stalled", "one job like it is being tried first")
        left = format_duration(stall.bar.until - self._case.now)
        return Reason(stall.bar.reason.code, f"{stall.bar.reason.text}; next try in {left}")

    def _keep_nodes(
        self, stall: Stall, fit: Fit, rest: Reason | None, bins: Sequence[Bin], batch: Batch
    ) -> Stall:
        need, first, gathered = batch.need, batch.first, fit.gathered
        if rest and need.parts > 1 and not fit.runs and rest.code not in ("too_big", "no_pool"):
            gathered = _enough(need, [each for each in bins if each.kind is Kind.IDLE])
        stall = self._stalls.watch(stall, fit, batch)
        stall, overdue = self._stalls.gather(stall, gathered, first)
        # A job that only waits for busy nodes costs no launches, and so needs no bar.
        if overdue and not (rest and rest.code in ("max_size", "scale_up_off")):
            stall = self._stalls.give_up(stall, batch, rest)
        for each in (*fit.present, *(() if overdue else gathered)):
            self._outlook.kept.setdefault(each.node_id or 0, first)
        return stall


def _enough(need: Need, bins: Sequence[Bin]) -> list[Bin]:
    """As many of the bins as one job could use."""
    chosen: list[Bin] = []
    left = need.parts
    for each in bins:
        if (left > 0 or len(chosen) < need.min_nodes) and (parts := each.parts(need)):
            chosen.append(each)
            left -= parts
    return chosen
