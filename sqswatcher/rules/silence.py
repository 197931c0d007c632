"""The rules for a node that runs, but that the scheduler cannot reach.

The scheduler's word alone ends no job: its daemon may have died while the jobs run on.
"""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.values import Host
from sqswatcher.rules import idleness, visits
from sqswatcher.rules.node import Cause, Node, Order, Reason, State, Step, Tone
from sqswatcher.rules.verdict import Case, Verdict, describe_work, postponed, wait
from sqswatcher.rules.world import Answer, Purpose, Reception

# An SSH probe older than this says too little about the present.
PROBE_FRESH_SECONDS = 60

_WIDESPREAD = Reason("mass_failure", "unreachable, like many others, so it is left alone")


def unreachable(node: Node, case: Case) -> Verdict:
    """For an active node: wait out a reboot or a restart of the master, and then drain it."""
    if verdict := _unless_overdue(node, case) or postponed(node, case):
        return verdict
    limit = format_duration(case.settings.cluster.dead_after)
    reason = Reason("silent", f"the scheduler has not reached it for {limit}")
    node = node.moved(State.DRAINING, reason, case.now)
    return Verdict(replace(node, order=Order(Cause.UNREACHABLE, terminate=True)))


def overdue(node: Node, case: Case) -> bool:
    return _unless_overdue(node, case) is None


def unless_lost(node: Node, host: Host, case: Case) -> Verdict | None:
    """For a fenced node: a verdict that spares it, unless the evidence permits terminating it."""
    if verdict := _unless_overdue(node, case):
        return verdict
    if not idleness.intake_current(case):
        return _await_witnesses(node)  # its watcher's word may be in the queue
    if node.hold:
        return spare(node, host, f"it is held {node.hold.reason}")
    if not host.jobs and not idleness.claim(node, case):
        return None
    return _unless_witnessed(node, host, case)


def _unless_overdue(node: Node, case: Case) -> Verdict | None:
    if node.silence is None:
        return Verdict(node)
    left = node.silence.since + case.settings.cluster.dead_after - case.now
    if left > 0 and not _condemned(node, case):
        # A gap in our watching restarts the wait, but is no all-clear.
        if node.reason.code == ("mass_failure" if node.silence.widespread else "silent_spared"):
            return wait(node, node.reason, left)
        text = "the scheduler cannot reach it; EC2 says it runs"
        return wait(node, Reason("unreachable", text), left)
    return wait(node, _WIDESPREAD) if node.silence.widespread else None


def _unless_witnessed(node: Node, host: Host, case: Case) -> Verdict | None:
    """A second witness must be silent too, or EC2's checks must fail; and none may answer."""
    if watcher_answers(node, case):
        return spare(node, host, "its watcher still reports")
    if idleness.current_report(node, case) and not _condemned(node, case):
        return _await_witnesses(node)
    had_watcher = node.instance_id in case.books.reports
    if not (had_watcher or visits.ever_answered(node, case) or _impaired(node, case)):
        return spare(node, host, "no second witness can say whether it is dead")
    if case.settings.uses_ssh and (verdict := _unless_ssh_is_silent(node, host, case)):
        return verdict
    match case.world.answers.get(host.name):
        case None:
            return Verdict(node, Step.PROBE)
        case Answer.SILENT:
            return None
        case Answer.UNKNOWN:
            return spare(node, host, "it cannot be probed just now")
    return spare(node, host, "the machine answers on the network")


def _unless_ssh_is_silent(node: Node, host: Host, case: Case) -> Verdict | None:
    silent_since = node.silence.since if node.silence else case.now
    fresh = min(PROBE_FRESH_SECONDS, case.settings.cluster.dead_after) + visits.PROBE_SECONDS
    probe = visits.latest(node, Purpose.PROBE, case, since=max(silent_since, case.now - fresh))
    waiting = _await_witnesses(node).node.reason
    if probe is None:
        return visits.begin(node, Purpose.PROBE, visits.PROBE_SECONDS, waiting, case)
    if probe.reception is None:
        return visits.await_end(node, probe, waiting, case)
    if probe.reception is Reception.SILENT:
        return None
    return spare(node, host, f"SSH: {probe.detail}" if probe.detail else "it answers SSH")


def watcher_answers(node: Node, case: Case) -> bool:
    report = idleness.current_report(node, case)
    return bool(report and node.silence and report.sent_at > node.silence.since)


def _impaired(node: Node, case: Case) -> bool:
    checkup = (case.world.checkups or {}).get(node.instance_id or "")
    return checkup is not None and checkup.impaired


def _condemned(node: Node, case: Case) -> bool:
    """It fails EC2's checks and Auto Scaling is removing it, so there is no use in waiting."""
    return node.hooked_at is not None and _impaired(node, case)


def _await_witnesses(node: Node) -> Verdict:
    if node.reason.code == "silent_spared":
        return wait(node, node.reason)  # asking again must not clear the alert
    text = "the scheduler cannot reach it; waiting to hear from other witnesses"
    return wait(node, Reason("awaiting_witnesses", text), 2)


def spare(node: Node, host: Host, why: str) -> Verdict:
    work = f" with {describe_work(host)}" if host.jobs else ""
    text = (
        f"the scheduler cannot reach it, so it is fenced{work}; not terminated: {why}."
        " Restart its daemon, or drain it with --terminate --force"
    )
    return wait(node, Reason("silent_spared", text, Tone.ALERT))
