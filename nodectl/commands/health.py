"""`nodectl health`. It reads only the ledger, so it is quick, and works in any outage."""

from nodecore.errors import NodectlError
from nodectl.session import Session
from sqswatcher.api import health
from sqswatcher.model.reasons import Reason

MOST_PROBLEMS = 5


def show(session: Session, *, strict: bool) -> None:
    ledger, out = session.ledger, session.out
    stored, alerts, now = ledger.state.load(), ledger.alerts.standing(), ledger.now()
    running = ledger.locks.daemon_running()
    problems = list(health.problems(session.settings.cluster, stored, alerts, now, running=running))
    if strict:
        listed = {(each.code, each.text) for each in problems}
        problems += [Reason(a.code, a.sentence) for a in alerts if (a.code, a.text) not in listed]
    out.data(
        {
            "healthy": not problems,
            "problems": [{"reason_code": each.code, "reason": each.text} for each in problems],
            "alerts": [alert.data for alert in alerts],
        }
    )
    standing = f"; alerts: {len(alerts)}, see `nodectl status`" if alerts else ""
    out.headline(f"{'unhealthy' if problems else 'healthy'}{standing}")
    if problems:
        more = f" (and {len(problems) - MOST_PROBLEMS} more)" if problems[MOST_PROBLEMS:] else ""
        raise NodectlError("; ".join(each.text for each in problems[:MOST_PROBLEMS]) + more)
