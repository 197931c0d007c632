"""Whether a job that the scheduler lists as running really is."""

from schedulers.values import Host, Job
from sqswatcher.rules.node import Node, Reason, State
from sqswatcher.rules.world import World

RUNNING, COMPLETING, UNCONFIRMED, PHANTOM = "running", "completing", "unconfirmed", "phantom"


def presence(job: Job, host: Host, nodes: list[Node], world: World) -> Reason:
    """`nodes` are those that have the host's name: a dead one and its heir may share it."""
    alive = [node for node in nodes if node.state is not State.REAPING]
    if nodes and not alive:
        return Reason(PHANTOM, nodes[0].eviction_cause)
    for node in alive:
        instance = world.cloud.instances.get(node.instance_id or "")
        if instance and instance.dead:
            return Reason(PHANTOM, f"its instance is {instance.state}")
        if instance and world.cloud.predates(job, instance):
            return Reason(PHANTOM, f"it began before {instance.id}, which now has its host's name")
        if node.reboot and job.started_at and job.started_at < node.reboot.booted_at:
            return Reason(UNCONFIRMED, "its host has rebooted since it began")
        if instance and instance.dying:
            return Reason(UNCONFIRMED, f"its instance is {instance.state}")
        if node.instance_id and not instance:
            return Reason(UNCONFIRMED, "EC2 does not list its instance")
    if host.problem or not host.reachable:
        return Reason(UNCONFIRMED, host.problem or "the scheduler cannot reach its host")
    if job.completing:
        return Reason(COMPLETING, "it has ended or been cancelled, and its host is cleaning up")
    if not job.delivered:
        return Reason(UNCONFIRMED, "the scheduler is still handing it to its host")
    return Reason(RUNNING, "its host is up")
