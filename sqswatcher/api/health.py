"""Whether the daemon is doing its work, which is more than whether it is running."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodecore.durations import format_duration
from nodecore.settings import ClusterSettings
from sqswatcher.api.cluster import Cluster
from sqswatcher.model.alerts import Alert
from sqswatcher.model.ledger_state import LedgerState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason

MISSED_PASSES = 3
_OUTAGES = (
    ReasonCode.OUTAGE,
    ReasonCode.SCHEDULER_OUTAGE,
    ReasonCode.SCALING_FAILED,
    ReasonCode.MASS_FAILURE,
)


@dataclass(frozen=True)
class Health:
    problems: Sequence[Reason]
    alerts: Sequence[Alert]


def check_health(cluster: Cluster, *, strict: bool) -> Health:
    """It reads only the ledger, so it works in any outage. If `strict`, each alert is a problem."""
    ledger = cluster.ledger
    stored, alerts, now = ledger.state.load(), ledger.alerts.standing(), ledger.now()
    running = ledger.locks.daemon_running()
    found = list(problems(cluster.settings.cluster, stored, alerts, now, running=running))
    if strict:
        listed = {(each.code, each.text) for each in found}
        found += [Reason(a.code, a.sentence) for a in alerts if (a.code, a.text) not in listed]
    return Health(found, alerts)


def problems(
    cluster: ClusterSettings,
    stored: LedgerState,
    alerts: Sequence[Alert],
    now: float,
    *,
    running: bool,
) -> Iterator[Reason]:
    """Trouble with a node or a pool is not among them: the daemon is at work on that."""
    if not running:
        yield Reason(ReasonCode.NOT_RUNNING, "sqswatcher is not running")
        return
    if stored.paused:
        yield Reason(ReasonCode.PAUSED, f"paused {stored.paused}")
    if stored.last_pass_at is None:
        yield Reason(ReasonCode.NO_PASS, "sqswatcher has not finished a pass yet")
    elif (
        now
        > stored.last_pass_at
        + MISSED_PASSES * cluster.reconcile_interval
        + cluster.scheduler_timeout
    ):
        yield Reason(
            ReasonCode.NO_PASS,
            f"no pass has succeeded for {format_duration(now - stored.last_pass_at)}",
        )
    if (stored.intake_until or 0) < now:
        yield Reason(ReasonCode.INTAKE_BEHIND, "sqswatcher has not caught up with its queue")
    yield from (Reason(alert.code, alert.text) for alert in alerts if alert.code in _OUTAGES)
