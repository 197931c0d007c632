"""Whether the daemon is doing its work, which is more than whether it is running."""

from collections.abc import Iterator, Sequence

from nodecore.durations import format_duration
from nodecore.settings import ClusterSettings
from sqswatcher.model.events import Alert
from sqswatcher.rules.node import Reason
from sqswatcher.rules.world import Books

MISSED_PASSES = 3
_OUTAGES = ("outage", "scheduler_outage", "scaling_failed", "mass_failure")


def problems(
    cluster: ClusterSettings, books: Books, alerts: Sequence[Alert], now: float, *, running: bool
) -> Iterator[Reason]:
    """Trouble with a node or a pool is not among them: the daemon is at work on that."""
    if not running:
        yield Reason("not_running", "sqswatcher is not running")
        return
    if books.paused:
        yield Reason("paused", f"paused {books.paused}")
    if books.passed_at is None:
        yield Reason("no_pass", "sqswatcher has not finished a pass yet")
    elif (
        now
        > books.passed_at + MISSED_PASSES * cluster.reconcile_interval + cluster.scheduler_timeout
    ):
        yield Reason(
            "no_pass", f"no pass has succeeded for {format_duration(now - books.passed_at)}"
        )
    if (books.intake_until or 0) < now:
        yield Reason("intake_behind", "sqswatcher has not caught up with its queue")
    yield from (Reason(alert.code, alert.text) for alert in alerts if alert.code in _OUTAGES)
