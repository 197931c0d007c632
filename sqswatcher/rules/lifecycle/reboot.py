"""The rule for a node that has rebooted: it lives on, but the jobs that it was running do not.

A scheduler daemon that comes back with an empty spool never tells its master that they are gone.
But a job that the master was still trying to hand over may start after the reboot, under its old
start time. So none is cleared until the watcher's count of jobs leaves no room for one.
"""

from dataclasses import replace

from schedulers.model import EvictionRequest, Job
from sqswatcher.model.node import Action, Node
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, describe_work, fence

# Jobs' start times are in whole seconds, and a watcher samples once in one.
MARGIN_SECONDS = 2


def due(node: Node, context: Context) -> bool:
    """Whether the rule has something to do now. Meanwhile, the ordinary ones apply."""
    if node.reboot is None:
        return False
    host, heartbeat = context.host(node), context.stored.heartbeats.get(node.instance_id or "")
    if not host or not _from_before(node, context):
        return True
    if not heartbeat or heartbeat.sent_at < node.reboot.settled_at + MARGIN_SECONDS:
        return False
    # By the boot's own time, so that the two clocks' present difference does not matter.
    counted_at = node.reboot.booted_at + (heartbeat.uptime_seconds or 0) - MARGIN_SECONDS
    newer = [job for job in host.jobs if node.reboot.booted_at < (job.started_at or 0) < counted_at]
    return heartbeat.jobs <= len(newer)


def rebooted(node: Node, context: Context) -> Decision:
    host, lost = context.host(node), _from_before(node, context)
    if host is None or not lost:
        return Decision(replace(node, reboot=None))
    # With no daemon there to confirm their end, only a dead host's jobs can be taken off it.
    dead = lost == host.jobs and not host.reachable
    eviction = EvictionRequest(host.name, lost, host_is_dead=dead, jobs_are_dead=True)
    if host.open_queues:
        return replace(fence(node, host), eviction=eviction)
    reason = Reason(ReasonCode.PHANTOMS, f"clearing {describe_work(eviction)}, lost in the reboot")
    return Decision(replace(node, reason=reason), Action.EVICT, eviction)


def _from_before(node: Node, context: Context) -> tuple[Job, ...]:
    host, before = (
        context.host(node),
        node.reboot.booted_at - MARGIN_SECONDS / 2 if node.reboot else 0,
    )
    return tuple(j for j in host.jobs if j.started_at and j.started_at < before) if host else ()
