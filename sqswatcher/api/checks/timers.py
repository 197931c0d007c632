"""Settings whose times contradict each other."""

from collections.abc import Iterator

from nodecore.settings import Settings
from schedulers.checks import Finding
from sqswatcher.intake.aws_events import SPOT_WARNING_SECONDS

# A probe, a requeue and the old processes' end must fit in it.
LEAST_SPOT_MARGIN = 10


def check_timers(settings: Settings) -> Iterator[Finding]:
    cluster = settings.cluster
    pairs = [
        ("heartbeat", settings.node.heartbeat, "dead_after", cluster.dead_after),
        ("reconcile_interval", cluster.reconcile_interval, "dead_after", cluster.dead_after),
        ("reconcile_interval", cluster.reconcile_interval, "pending_grace", cluster.pending_grace),
    ]
    for name, pool in settings.pools.items():
        boot_timeout = f"boot_timeout in [pool:{name}]", pool.boot_timeout
        if pool.join_command:
            pairs.append(("join_timeout", pool.join_timeout, *boot_timeout))
        if pool.scale_up:
            pairs.append((*boot_timeout, "gather_limit", pool.gather_limit))
        if not LEAST_SPOT_MARGIN <= pool.spot_margin <= SPOT_WARNING_SECONDS:
            text = f"spot_margin in [pool:{name}] does not suit a warning of two minutes"
            yield Finding("timers", text, f"make it from {LEAST_SPOT_MARGIN}s to 2m", fatal=False)
    for shorter, seconds, longer, limit in pairs:
        if seconds > limit:
            text = f"{shorter} is longer than {longer}, so that can run out first"
            yield Finding("timers", text, "shorten the one, or lengthen the other", fatal=False)
