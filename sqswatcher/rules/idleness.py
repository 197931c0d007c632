"""Whether a node is idle, and if not, what keeps it."""

from nodecore.durations import format_duration
from schedulers.values import Host
from sqswatcher.rules import visits
from sqswatcher.rules.node import Node, Reason, Tone
from sqswatcher.rules.verdict import Case, describe_work
from sqswatcher.rules.world import Report

# A watcher's word stands for at least this many heartbeats, however short dead_after is.
MISSED_HEARTBEATS = 3


def obstacle(node: Node, host: Host, case: Case) -> Reason | None:
    """What stops this node being retired for idleness, however long it has been quiet."""
    if node.admin_fence:
        return claim(node, case)
    if not host.reachable:
        return Reason("unreachable", "the scheduler cannot reach it; EC2 says it runs")
    if not host.attached:
        text = f"it is out of service, and not by us ({host.note or 'it is in no queue'})"
        return Reason("admin_fence", text, Tone.ALERT)
    if node.hold:
        return claim(node, case)
    instance = case.world.cloud.instances[node.instance_id or ""]
    if old := [job.id for job in host.jobs if case.world.cloud.predates(job, instance)]:
        text = f"job {old[0]} began before this instance did; if it is dead, requeue or delete it"
        return Reason("jobs_predate_instance", text, Tone.ALERT)
    if host.jobs and all(job.completing for job in host.jobs):
        text = f"it is cleaning up after {describe_work(host)}"
        return Reason("completing", text, Tone.ROUTINE)
    if not host.empty:
        return Reason("busy", f"it has {describe_work(host)}", Tone.ROUTINE)
    if case.world.cloud.members[node.instance_id or ""].lifecycle != "InService":
        return Reason("not_in_service", "Auto Scaling does not have it in service")
    if node.id in case.kept and not claim(node, case):
        return Reason(
            "needed", f"idle, but kept for waiting job {case.kept[node.id]}", Tone.ROUTINE
        )
    return claim(node, case)


def claim(node: Node, case: Case) -> Reason | None:
    """Who wants the node, or may, apart from the scheduler's jobs."""
    if node.admin_fence:
        host = case.host(node)
        what = (host and host.note) or ", ".join(node.admin_fence)
        text = f"an administrator has fenced it ({what}); we leave it as it is"
        return Reason("admin_fence", text, Tone.ALERT)
    if node.hold:
        left = f" for {format_duration(node.hold.until - case.now)} more" if node.hold.until else ""
        return Reason("held", f"held{left} {node.hold.reason}")
    return _seen_by_watcher(node, case)


def in_use_unheard(node: Node, case: Case) -> bool:
    """Whether someone wants a node that the scheduler has never heard from."""
    report = current_report(node, case)
    logins = report.logins - visits.may_be_our_login(node, case) if report else 0
    seen = report and (report.jobs or report.hold or logins > 0)
    return bool(node.hold or node.admin_fence or seen)


def idle_seconds(node: Node, case: Case) -> float:
    since = case.now if node.idle_since is None else node.idle_since
    if report := case.books.reports.get(node.instance_id or ""):
        since = max(since, report.active_at)
    return max(0, case.now - since)


def current_report(node: Node, case: Case) -> Report | None:
    """The watcher's word, unless it has lapsed. Silence counts only while we were listening."""
    report = case.books.reports.get(node.instance_id or "")
    if report is None or not intake_current(case):
        return report
    limit = max(case.settings.cluster.dead_after, MISSED_HEARTBEATS * report.heartbeat_seconds)
    silent_since = max(report.sent_at, case.books.intake_since or report.sent_at)
    return report if case.now - silent_since <= limit else None


def intake_current(case: Case) -> bool:
    return case.books.intake_until is not None and case.now <= case.books.intake_until


def _seen_by_watcher(node: Node, case: Case) -> Reason | None:
    report = current_report(node, case)
    if report and report.hold:
        return Reason("hold_file", "the hold file exists on the node")
    if report and report.logins:
        return Reason("logged_in", "someone is logged in")
    if report and report.jobs:
        return Reason("busy", "its watcher sees a job's processes", Tone.ROUTINE)
    if not intake_current(case):
        text = "it has no job, but stays until sqswatcher has caught up with the queue"
        return Reason("intake_behind", text, Tone.ROUTINE)
    return None
