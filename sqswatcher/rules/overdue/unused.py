"""Instances that are paid for and run no job, whatever the cause."""

from collections import Counter
from collections.abc import Iterable, Iterator

from nodecore.durations import format_duration
from schedulers.values import Host
from sqswatcher.rules.alerts import Concern
from sqswatcher.rules.node import LIVE, Node
from sqswatcher.rules.overdue.timers import Timers
from sqswatcher.rules.verdict import Case, describe_work
from sqswatcher.rules.world import Instance

_END_IT = "nodectl drain --terminate {host}"
_FORCE_IT = "nodectl drain --terminate --force {host}"
_REMEDIES = {
    "held": "nodectl release {host}",
    "drained": f"nodectl undrain {{host}}, or {_END_IT}",
    **dict.fromkeys(("boot_overdue", "completing", "silent_spared", "unmatched"), _FORCE_IT),
    **dict.fromkeys(("before_terminate_failed", "mass_failure"), _FORCE_IT),
    **dict.fromkeys(("reserved", "rule_failed", "terminate_refused"), "nodectl why {host}"),
}


def concerns(case: Case, nodes: Iterable[Node], timers: Timers) -> Iterator[Concern]:
    live = {node.instance_id: node for node in nodes if node.state in LIVE}
    cloud, alert_after = case.world.cloud, case.settings.cluster.alert_after
    serving, unused = Counter[str](), []
    for instance_id, member in cloud.members.items():
        instance, node = cloud.instances.get(instance_id), live.get(instance_id)
        if not instance or instance.dead or instance.dying or member.warm:
            continue
        host = case.host(node) if node else None
        if host and _works(host, instance, case):
            serving[member.pool] += member.weight * bool(host.open_gates)
        elif not _meant_to_stay(instance, node, case):
            unused.append((not (host and host.reachable and host.open_gates), instance_id, host))
    # Those that could take a job are the first to count towards MinSize.
    for _, instance_id, host in sorted(unused):
        member, node = cloud.members[instance_id], live.get(instance_id)
        pool = case.settings.pools[member.pool]
        if member.counted and serving[member.pool] < cloud.groups[member.pool].minimum:
            serving[member.pool] += member.weight
            continue
        allowed = pool.idle_time if host and host.reachable else pool.boot_timeout
        if allowed is None or alert_after is None:
            continue
        if (seconds := timers.seconds("unused", instance_id)) > allowed + alert_after:
            cost = f", which has cost about {pool.price * seconds / 3600:.2f}" if pool.price else ""
            text = f"it has run no job for {format_duration(seconds)}{cost}"
            subject = node.label if node else instance_id
            yield Concern("unused_node", f"{text}: {_cause(instance_id, node, case)}", subject)


def _works(host: Host, instance: Instance, case: Case) -> bool:
    return any(
        not job.completing and not case.world.cloud.predates(job, instance) for job in host.jobs
    )


def _meant_to_stay(instance: Instance, node: Node | None, case: Case) -> bool:
    until = node.hold.until if node and node.hold else None
    name = (node and node.host) or instance.name
    return bool((until and case.now < until) or case.census.off_limits(name, instance.address))


def _cause(instance_id: str, node: Node | None, case: Case) -> str:
    if case.books.paused:
        return f"nodectl is paused {case.books.paused}. Run: nodectl resume"
    if node is None:
        command = f"aws ec2 terminate-instances --instance-ids {instance_id}"
        return f"nodectl has no record of it. If it is not wanted, run: {command}"
    host = case.host(node)
    if host and host.reservations and not host.jobs:
        return (
            f"it is kept for {describe_work(host)}. If it is not wanted, take it out of that,"
            f" or delete the reservation; then see: nodectl why {node.label}"
        )
    remedy = _REMEDIES.get(node.reason.code, _END_IT).format(host=node.label)
    return f"{node.reason.text}. If it is not wanted, run: {remedy}"
