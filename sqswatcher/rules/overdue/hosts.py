"""Alerts for jobs that stay on a host too long, according to the scheduler or the watcher."""

from collections.abc import Iterator

from nodecore.durations import format_duration
from schedulers.model import Host
from sqswatcher.model.alerts import AlertCondition
from sqswatcher.model.node import LIVE_STATES, UNMANAGED_STATES, Node
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import describe_work
from sqswatcher.rules.lifecycle import idle
from sqswatcher.rules.overdue.timers import Timers


def alerts(node: Node, context: Context, timers: Timers) -> Iterator[AlertCondition]:
    host, member = context.host(node), context.observed.cloud.members.get(node.instance_id or "")
    if host and node.state in LIVE_STATES:
        yield from _completing(host, context, timers)
        yield from _disagreement(node, host, context, timers)
        if member and member.standby:
            advice = "it is in Standby, so it is left alone. Start the scheduler's daemon there"
            yield from _unreachable_with_jobs(host, advice, context, timers)
    elif host and node.state in UNMANAGED_STATES and node.reason.code is not ReasonCode.STATIC:
        advice = f"nodectl does not manage it: {node.reason.text}"
        yield from _unreachable_with_jobs(host, advice, context, timers)


def _completing(host: Host, context: Context, timers: Timers) -> Iterator[AlertCondition]:
    cluster = context.settings.cluster
    completing = [job.id for job in host.jobs if job.completing]
    ages = [(timers.seconds("completing", f"{host.name} {job}"), job) for job in completing]
    if ages and max(ages)[0] > min(cluster.dead_after, cluster.stuck_after):
        seconds, job = max(ages)
        text = (
            f"job {job} has been completing for {format_duration(seconds)}. Check the node for a"
            f" hung epilog or process, or run: nodectl drain --terminate --force {host.name}"
        )
        yield AlertCondition(ReasonCode.JOB_COMPLETING, text, host.name)


def _disagreement(
    node: Node, host: Host, context: Context, timers: Timers
) -> Iterator[AlertCondition]:
    heartbeat = idle.current_heartbeat(node, context)
    if heartbeat and heartbeat.jobs and not host.jobs and not host.read_error:
        seconds = timers.seconds("disagreeing", host.name)
        if seconds > context.settings.cluster.dead_after:
            text = (
                f"for {format_duration(seconds)} its watcher has seen a job's processes, but"
                " the scheduler lists no job there. Kill the processes or upgrade the watcher,"
                f" or run: nodectl drain --terminate {host.name}"
            )
            yield AlertCondition(ReasonCode.WATCHER_DISAGREES, text, host.name)


def _unreachable_with_jobs(
    host: Host, advice: str, context: Context, timers: Timers
) -> Iterator[AlertCondition]:
    """An example is an instance that was detached from its group and later terminated."""
    if host.jobs and not host.reachable:
        seconds = timers.seconds("unreachable", host.name)
        if seconds > context.settings.cluster.dead_after:
            text = (
                f"it has been unreachable with {describe_work(host)} for"
                f" {format_duration(seconds)}, and {advice}"
            )
            yield AlertCondition(ReasonCode.UNREACHABLE_WITH_JOBS, text, host.name)
