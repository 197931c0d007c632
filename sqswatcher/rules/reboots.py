"""The rule for a node that has rebooted: it lives on, but the jobs that it was running do not.

A scheduler daemon that comes back with an empty spool never tells its master that they are gone.
"""

from dataclasses import replace

from schedulers.values import Eviction
from sqswatcher.rules.node import Node, Reason, Step
from sqswatcher.rules.verdict import Case, Verdict, describe_work, fence

# Jobs' start times are in whole seconds.
MARGIN_SECONDS = 1


def rebooted(node: Node, case: Case) -> Verdict:
    host, booted_at = case.host(node), (node.rebooted_at or 0) - MARGIN_SECONDS
    jobs = host.jobs if host else ()
    lost = tuple(job for job in jobs if job.started_at and job.started_at < booted_at)
    if host is None or not lost:
        return Verdict(replace(node, rebooted_at=None))
    # With no daemon there to confirm their end, only a dead host's jobs can be taken off it.
    eviction = Eviction(host.name, lost, host_is_dead=lost == jobs and not host.reachable)
    if host.open_gates:
        return replace(fence(node, host), eviction=eviction)
    reason = Reason("phantoms", f"clearing {describe_work(eviction)}, lost in the reboot")
    return Verdict(replace(node, reason=reason), Step.EVICT, eviction)
