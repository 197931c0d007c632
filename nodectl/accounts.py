"""Adds up what a period's instances did and cost, and what became of evicted jobs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nodecore.settings import Settings
from schedulers.values import Fate
from sqswatcher.ledger.usage import Life, Period
from sqswatcher.model.events import DepartedJob
from sqswatcher.rules.node import Activity


@dataclass(frozen=True)
class PoolAccount:
    pool: str
    instances: int
    hours: Mapping[str, float]
    """By activity."""
    total_hours: float
    estimated_cost: float | None


@dataclass(frozen=True)
class CauseAccount:
    cause: str
    requeued: int
    lost: int


@dataclass(frozen=True)
class Accounts:
    period: Period
    pools: Sequence[PoolAccount]
    causes: Sequence[CauseAccount]
    lives: Sequence[Life]
    jobs: Sequence[DepartedJob]

    @property
    def estimated_cost(self) -> float | None:
        """Unknown if any pool's is."""
        costs = [pool.estimated_cost for pool in self.pools]
        return None if None in costs or not costs else round(sum(filter(None, costs)), 2)


def add_up(
    period: Period, lives: Sequence[Life], departed: Sequence[DepartedJob], settings: Settings
) -> Accounts:
    by_pool = defaultdict(list)
    for life in lives:
        by_pool[life.pool].append(life)
    # A parallel job is on record once for each dead host that it had.
    runs = {
        (job.job, job.started_at): job
        for job in departed
        if period[0] <= job.at < period[1] and job.fate != Fate.CONTINUED
    }
    fates = Counter((job.cause, job.fate) for job in runs.values())
    causes = [
        CauseAccount(cause, fates[cause, Fate.REQUEUED], fates[cause, Fate.DELETED])
        for cause in sorted({cause for cause, _ in fates})
    ]
    pools = [_pool(name, by_pool[name], settings) for name in sorted(by_pool)]
    return Accounts(period, pools, causes, lives, list(runs.values()))


def _pool(name: str, lives: Sequence[Life], settings: Settings) -> PoolAccount:
    seconds = dict.fromkeys(Activity, 0.0)
    for life in lives:
        for span in life.spans:
            seconds[span.activity] += span.ended_at - span.began_at
    hours = {activity.value: round(spent / 3600, 6) for activity, spent in seconds.items()}
    total = round(sum(hours.values()), 6)
    price = settings.pools[name].price if name in settings.pools else None
    instances = len({life.instance_id for life in lives})
    return PoolAccount(
        name, instances, hours, total, None if price is None else round(price * total, 2)
    )
