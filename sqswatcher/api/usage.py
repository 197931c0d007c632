"""Adds up the node-hours, cost and evicted jobs of a period, for `nodectl report`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodecore.settings import Settings
from schedulers.model import JobOutcome
from sqswatcher.api.cluster import Cluster
from sqswatcher.ledger.usage import InstanceUsage, Period, instance_usage
from sqswatcher.model.events import EvictedJob
from sqswatcher.model.node import UsageCategory
from sqswatcher.rules.sync.state import longest_gap


@dataclass(frozen=True)
class PoolUsage:
    pool: str
    instances: int
    hours: Mapping[str, float]
    """The hours in each usage category."""
    total_hours: float
    estimated_cost: float | None


@dataclass(frozen=True)
class EvictionCounts:
    cause: str
    requeued: int
    lost: int


@dataclass(frozen=True)
class UsageReport:
    period: Period
    pools: Sequence[PoolUsage]
    causes: Sequence[EvictionCounts]
    instances: Sequence[InstanceUsage]
    jobs: Sequence[EvictedJob]

    @property
    def estimated_cost(self) -> float | None:
        """The total cost, or None if any pool's cost is unknown."""
        costs = [pool.estimated_cost for pool in self.pools]
        return None if None in costs or not costs else round(sum(filter(None, costs)), 2)


def build_usage_report(cluster: Cluster, period: tuple[float, float]) -> UsageReport:
    """`period` is in epoch seconds."""
    settings, ledger = cluster.settings, cluster.ledger
    instances = instance_usage(ledger.database, period, longest_gap(settings.cluster))
    evicted = ledger.history.evicted_jobs(None)
    by_pool = defaultdict(list)
    for instance in instances:
        by_pool[instance.pool].append(instance)
    # A parallel job is recorded once for each of its dead hosts, but must be counted only once.
    runs = {
        (job.job, job.started_at): job
        for job in evicted
        if period[0] <= job.at < period[1] and job.outcome != JobOutcome.CONTINUED
    }
    outcomes = Counter((job.cause, job.outcome) for job in runs.values())
    causes = [
        EvictionCounts(
            cause, outcomes[cause, JobOutcome.REQUEUED], outcomes[cause, JobOutcome.DELETED]
        )
        for cause in sorted({cause for cause, _ in outcomes})
    ]
    pools = [_pool(name, by_pool[name], settings) for name in sorted(by_pool)]
    return UsageReport(period, pools, causes, instances, list(runs.values()))


def _pool(name: str, instances: Sequence[InstanceUsage], settings: Settings) -> PoolUsage:
    seconds = dict.fromkeys(UsageCategory, 0.0)
    for instance in instances:
        for span in instance.spans:
            seconds[span.activity] += span.ended_at - span.began_at
    hours = {activity.value: round(spent / 3600, 6) for activity, spent in seconds.items()}
    total = round(sum(hours.values()), 6)
    price = settings.pools[name].price if name in settings.pools else None
    count = len({instance.instance_id for instance in instances})
    return PoolUsage(name, count, hours, total, None if price is None else round(price * total, 2))
