"""`nodectl health`."""

from nodecore.errors import NodectlError
from nodecore.text import first_few, plural
from nodectl.session import Session
from sqswatcher.api.health import check_health

MAX_PROBLEMS = 5


def show(session: Session, *, strict: bool) -> None:
    health, out = check_health(session.cluster, strict=strict), session.out
    out.data(
        {
            "healthy": not health.problems,
            "problems": [
                {"reason_code": each.code, "reason": each.text} for each in health.problems
            ],
            "alerts": [alert.data for alert in health.alerts],
        }
    )
    count = plural(len(health.alerts), "active alert")
    alerts = f"; {count}, see `nodectl status`" if health.alerts else ""
    out.headline(f"{'unhealthy' if health.problems else 'healthy'}{alerts}")
    if health.problems:
        raise NodectlError(first_few([each.text for each in health.problems], MAX_PROBLEMS))
