"""The rules for a node that is active."""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.values import Host, NewHost
from sqswatcher.rules import idleness, joining, silence, visits
from sqswatcher.rules.node import Cause, Node, Reason, State, Step, Tone
from sqswatcher.rules.verdict import Case, Verdict, postponed, retire, undo, wait

# The scheduler may show a job for this long after the watcher has seen it end.
LAG_SECONDS = 5


def active(node: Node, case: Case) -> Verdict:
    host = case.host(node)
    if verdict := undo(node, host):
        return verdict
    if host is None and case.world.traits.registers_itself:
        lost = Reason("unregistered", "the scheduler has lost it; restart its daemon", Tone.ALERT)
        return joining.recall(node, case) or wait(node, lost)
    if host is None:
        return joining.add(node, case)
    if node.silence:
        return silence.unreachable(node, case)
    if host.open_gates and not host.attached:
        # Open, so no administrator did it: the scheduler did, while it could not reach the host.
        reason = Reason("resuming", f"it is back, so it is put into service again ({host.note})")
        return Verdict(replace(node, reason=reason), Step.ADD, addition=NewHost(host.name))
    verdict = _retire_if_idle(node, host, case)
    if verdict.node.state is not State.ACTIVE:
        return verdict
    member = case.world.cloud.members[node.instance_id or ""]
    verdict = visits.greet(verdict, case)
    if verdict.step is None and member.lifecycle == "InService" and not member.protected:
        return replace(verdict, step=Step.PROTECT)
    return verdict


def _retire_if_idle(node: Node, host: Host, case: Case) -> Verdict:
    if reason := idleness.obstacle(node, host, case):
        report = case.books.reports.get(node.instance_id or "")
        if host.jobs and report and not report.jobs and case.now < report.active_at + LAG_SECONDS:
            return wait(node, reason, 1)
        until = node.hold and node.hold.until
        return wait(node, reason, until - case.now if until else None)
    if verdict := postponed(node, case):
        return verdict
    idle, limit = idleness.idle_seconds(node, case), case.pool(node).idle_time
    text = f"idle for {format_duration(idle)}"
    if limit is None:
        return wait(node, Reason("idle", f"{text}; its pool never retires nodes", Tone.ROUTINE))
    if idle < limit:
        text += f"; may be retired in {format_duration(limit - idle)}"
        return wait(node, Reason("idle", text, Tone.ROUTINE), limit - idle)
    if not case.capacity.spare(node):
        text += f"; kept for the group's MinSize of {case.capacity.minimum(node)}"
        return wait(node, Reason("min_size", text, Tone.ROUTINE))
    return retire(node, host, Cause.IDLE, Reason("idle_limit", text), case)
