"""Decides whether a job that the scheduler lists as running is really running."""

from schedulers.model import Host, Job
from sqswatcher.model.cloud import Instance
from sqswatcher.model.node import Node, NodeState
from sqswatcher.model.observation import Observation
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.context import Context
from sqswatcher.rules.held_jobs import MARGIN_SECONDS


def classify_job(job: Job, host: Host, nodes: list[Node], observed: Observation) -> Reason:
    """`nodes` are all nodes with the host's name. A dead node and its successor may share it."""
    alive = [node for node in nodes if node.state is not NodeState.REAPING]
    if nodes and not alive:
        return Reason(ReasonCode.PHANTOM, nodes[0].eviction_cause)
    for node in alive:
        instance = observed.cloud.instances.get(node.instance_id or "")
        if instance and instance.dead:
            return Reason(ReasonCode.PHANTOM, f"its instance is {instance.state}")
        if instance and observed.cloud.predates(job, instance):
            return Reason(
                ReasonCode.PHANTOM,
                f"it started before the launch of {instance.id}, which now has its host's name",
            )
        if node.reboot and job.started_at and job.started_at < node.reboot.booted_at:
            return Reason(ReasonCode.UNCONFIRMED, "its host has rebooted since the job started")
        if instance and instance.dying:
            return Reason(ReasonCode.UNCONFIRMED, f"its instance is {instance.state}")
        if node.instance_id and not instance:
            return Reason(ReasonCode.UNCONFIRMED, "EC2 does not list its instance")
    if host.read_error or not host.reachable:
        return Reason(
            ReasonCode.UNCONFIRMED, host.read_error or "the scheduler cannot reach its host"
        )
    if job.completing:
        return Reason(
            ReasonCode.COMPLETING, "it has ended or been cancelled, and its host is cleaning up"
        )
    if not job.delivered:
        return Reason(ReasonCode.UNCONFIRMED, "the scheduler is still dispatching it to its host")
    return Reason(ReasonCode.RUNNING, "its host is up")


def predates_successor(job: Job, successor: Instance, host: Host, context: Context) -> bool:
    if (
        not job.delivered
        and not host.reachable
        and successor.id not in context.observed.cloud.members
    ):
        return True  # The job was never delivered, and an unmanaged successor will not run it.
    return context.observed.cloud.predates(job, successor) and not _seen_on_successor(
        job, successor, host, context
    )


def _seen_on_successor(job: Job, successor: Instance, host: Host, context: Context) -> bool:
    """A job that was being dispatched may have reached the successor, with its old start time."""
    cloud, heartbeat = context.observed.cloud, context.stored.heartbeats.get(successor.id)
    if not heartbeat or (heartbeat.booted_at or 0) + 1 < successor.launched_at - cloud.clock_lag:
        return False
    # A watcher reports job numbers, so what it sees may be other tasks of the same array.
    own = [
        other.number
        for other in host.jobs
        if other.delivered
        and not cloud.predates(other, successor)
        and (other.started_at or heartbeat.sent_at) + MARGIN_SECONDS < heartbeat.sent_at
    ]
    explained = job.number in own and heartbeat.jobs <= len(own)
    return job.number in (heartbeat.job_numbers or ()) and not explained
