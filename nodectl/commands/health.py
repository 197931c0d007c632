"""`nodectl health`. It reads only the ledger, so it is quick, and works in any outage."""

from nodecore.errors import NodectlError
from nodectl.session import Session
from sqswatcher import health


def show(session: Session) -> None:
    ledger, out = session.ledger, session.out
    books, alerts, now = ledger.books.load(), ledger.alerts.standing(), ledger.now()
    running = ledger.locks.daemon_running()
    problems = list(health.problems(session.settings.cluster, books, alerts, now, running=running))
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
        raise NodectlError("; ".join(each.text for each in problems))
