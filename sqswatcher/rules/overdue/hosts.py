"""Jobs that linger on a host, in the scheduler's view or in the watcher's."""

from collections.abc import Iterator

from nodecore.durations import format_duration
from schedulers.values import Host
from sqswatcher.rules import idleness
from sqswatcher.rules.alerts import Concern
from sqswatcher.rules.node import LIVE, STRANGERS, Node
from sqswatcher.rules.overdue.timers import Timers
from sqswatcher.rules.verdict import Case, describe_work


def concerns(node: Node, case: Case, timers: Timers) -> Iterator[Concern]:
    host, member = case.host(node), case.world.cloud.members.get(node.instance_id or "")
    if host and node.state in LIVE:
        yield from _completing(host, case, timers)
        yield from _disagreement(node, host, case, timers)
        if member and member.standby:
            advice = "it is in Standby, so it is left alone. Start the scheduler's daemon there"
            yield from _unreachable_with_jobs(host, advice, case, timers)
    elif host and node.state in STRANGERS and node.reason.code != "static":
        advice = f"it is not our node: {node.reason.text}"
        yield from _unreachable_with_jobs(host, advice, case, timers)


def _completing(host: Host, case: Case, timers: Timers) -> Iterator[Concern]:
    cluster = case.settings.cluster
    completing = [job.id for job in host.jobs if job.completing]
    ages = [(timers.seconds("completing", f"{host.name} {job}"), job) for job in completing]
    if ages and max(ages)[0] > min(cluster.dead_after, cluster.stuck_after):
        seconds, job = max(ages)
        text = (
            f"job {job} has been completing for {format_duration(seconds)}. Look there for a hung"
            f" epilog or process, or run: nodectl drain --terminate --force {host.name}"
        )
        yield Concern("job_completing", text, host.name)


def _disagreement(node: Node, host: Host, case: Case, timers: Timers) -> Iterator[Concern]:
    report = idleness.current_report(node, case)
    if report and report.jobs and not host.jobs and not host.problem:
        seconds = timers.seconds("disagreeing", host.name)
        if seconds > case.settings.cluster.dead_after:
            text = (
                f"for {format_duration(seconds)} its watcher has seen a job's processes, though"
                " the scheduler lists no job there. End them or upgrade the watcher,"
                f" or run: nodectl drain --terminate {host.name}"
            )
            yield Concern("watcher_disagrees", text, host.name)


def _unreachable_with_jobs(
    host: Host, advice: str, case: Case, timers: Timers
) -> Iterator[Concern]:
    """Such as an instance that was detached from its group, and has since ended."""
    if host.jobs and not host.reachable:
        seconds = timers.seconds("unreachable", host.name)
        if seconds > case.settings.cluster.dead_after:
            text = (
                f"it has been unreachable with {describe_work(host)} for"
                f" {format_duration(seconds)}, and {advice}"
            )
            yield Concern("unreachable_with_jobs", text, host.name)
