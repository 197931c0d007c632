"""The rule for a node that has rebooted: it lives on, but the jobs that it was running do not.

A scheduler daemon that comes back with an empty spool never tells its master that they are gone.
But a job that the master was still trying to hand over may start after the reboot, under its old
start time. So none is cleared until the watcher's count of jobs leaves no room for one.
"""

from dataclasses import replace

from schedulers.values import Eviction, Job
from sqswatcher.rules.node import Node, Reason, Step
from sqswatcher.rules.verdict import Case, Verdict, describe_work, fence

# Jobs' start times are in whole seconds, and a watcher samples once in one.
MARGIN_SECONDS = 2


def due(node: Node, case: Case) -> bool:
    """Whether the rule has something to do now. Meanwhile, the ordinary ones apply."""
    if node.reboot is None:
        return False
    host, report = case.host(node), case.books.reports.get(node.instance_id or "")
    if not host or not _from_before(node, case):
        return True
    if not report or report.sent_at < node.reboot.settled_at + MARGIN_SECONDS:
        return False
    # By the boot's own time, so that the two clocks' present difference does not matter.
    counted_at = node.reboot.booted_at + (report.uptime_seconds or 0) - MARGIN_SECONDS
    newer = [job for job in host.jobs if node.reboot.booted_at < (job.started_at or 0) < counted_at]
    return report.jobs <= len(newer)


def rebooted(node: Node, case: Case) -> Verdict:
    host, lost = case.host(node), _from_before(node, case)
    if host is None or not lost:
        return Verdict(replace(node, reboot=None))
    # With no daemon there to confirm their end, only a dead host's jobs can be taken off it.
    dead = lost == host.jobs and not host.reachable
    eviction = Eviction(host.name, lost, host_is_dead=dead, jobs_are_dead=True)
    if host.open_gates:
        return replace(fence(node, host), eviction=eviction)
    reason = Reason("phantoms", f"clearing {describe_work(eviction)}, lost in the reboot")
    return Verdict(replace(node, reason=reason), Step.EVICT, eviction)


def _from_before(node: Node, case: Case) -> tuple[Job, ...]:
    host, before = case.host(node), node.reboot.booted_at - MARGIN_SECONDS / 2 if node.reboot else 0
    return tuple(j for j in host.jobs if j.started_at and j.started_at < before) if host else ()
