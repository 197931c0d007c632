"""The rule for a node that has rebooted: keep the node, and clear the jobs lost in the reboot.

A scheduler daemon that restarts with an empty spool never tells its master that those jobs are
gone. However, a job that the master was still dispatching may start after the reboot, with its old
start time. So no job is cleared until newer jobs account for every job that the watcher counts.
"""

from dataclasses import replace

from schedulers.model import EvictionRequest, Job
from sqswatcher.model.node import Action, Node
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, describe_work, fence

# Job start times are in whole seconds, and a watcher samples once a second.
MARGIN_SECONDS = 2


def due(node: Node, context: Context) -> bool:
    """Whether `rebooted` has something to do now. Until then, the ordinary rules apply."""
    if node.reboot is None:
        return False
    host, heartbeat = context.host(node), context.stored.heartbeats.get(node.instance_id or "")
    if not host or not _jobs_before_reboot(node, context):
        return True
    if not heartbeat or heartbeat.sent_at < node.reboot.no_dispatch_since + MARGIN_SECONDS:
        return False
    # Use boot time plus uptime, so that the current skew between the two clocks does not matter.
    counted_at = node.reboot.booted_at + (heartbeat.uptime_seconds or 0) - MARGIN_SECONDS
    newer = [job for job in host.jobs if node.reboot.booted_at < (job.started_at or 0) < counted_at]
    return heartbeat.jobs <= len(newer)


def rebooted(node: Node, context: Context) -> Decision:
    host, lost = context.host(node), _jobs_before_reboot(node, context)
    if host is None or not lost:
        return Decision(replace(node, reboot=None))
    # With no daemon to confirm that jobs ended, the scheduler clears them only from a dead host.
    dead = lost == host.jobs and not host.reachable
    eviction = EvictionRequest(host.name, lost, host_is_dead=dead, jobs_are_dead=True)
    if host.open_queues:
        return replace(fence(node, host), eviction=eviction)
    reason = Reason(ReasonCode.PHANTOMS, f"clearing {describe_work(eviction)}, lost in the reboot")
    return Decision(replace(node, reason=reason), Action.EVICT, eviction)


def _jobs_before_reboot(node: Node, context: Context) -> tuple[Job, ...]:
    host = context.host(node)
    before = node.reboot.booted_at - MARGIN_SECONDS / 2 if node.reboot else 0
    return tuple(j for j in host.jobs if j.started_at and j.started_at < before) if host else ()
