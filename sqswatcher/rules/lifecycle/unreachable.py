"""The rules for a node that runs, but that the scheduler cannot reach.

The scheduler's word alone ends no job: its daemon may have died while the jobs run on.
"""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.model import Host
from sqswatcher.model.node import Action, DrainCause, DrainRequest, Node, NodeState
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.model.remote_task import TaskKind, TaskStatus
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, describe_work, wait, wait_after_refusal
from sqswatcher.rules.lifecycle import idle, remote_tasks

# An SSH probe older than this says too little about the present.
PROBE_FRESH_SECONDS = 60

_MASS_FAILURE = Reason("mass_failure", "unreachable, like many others, so it is left alone")


def drain_when_overdue(node: Node, context: Context) -> Decision:
    """For an active node: wait out a reboot or a restart of the master, and then drain it."""
    if decision := check_dead_after_elapsed(node, context) or wait_after_refusal(node, context):
        return decision
    limit = format_duration(context.settings.cluster.dead_after)
    reason = Reason("silent", f"the scheduler has not reached it for {limit}")
    node = node.transition(NodeState.DRAINING, reason, context.now)
    return Decision(
        replace(node, drain_request=DrainRequest(DrainCause.UNREACHABLE, terminate=True))
    )


def overdue(node: Node, context: Context) -> bool:
    return check_dead_after_elapsed(node, context) is None


def check_node_lost(node: Node, host: Host, context: Context) -> Decision | None:
    """For a fenced node: a verdict that spares it, unless the evidence permits terminating it."""
    if decision := check_dead_after_elapsed(node, context):
        return decision
    if not idle.intake_current(context):
        return _await_second_signal(node)  # its watcher's word may be in the queue
    if node.hold:
        return keep_and_alert(node, host, f"it is held {node.hold.reason}")
    if not host.jobs and not idle.in_use_reason(node, context):
        return None
    return check_second_signal(node, host, context)


def check_dead_after_elapsed(node: Node, context: Context) -> Decision | None:
    if node.unreachable is None:
        return Decision(node)
    left = node.unreachable.since + context.settings.cluster.dead_after - context.now
    if left > 0 and not impaired_and_in_hook(node, context):
        # A gap in our watching restarts the wait, but is no all-clear.
        if node.reason.code == (
            "mass_failure" if node.unreachable.mass_failure else "silent_spared"
        ):
            return wait(node, node.reason, left)
        text = "the scheduler cannot reach it; EC2 says it runs"
        return wait(node, Reason("unreachable", text), left)
    return wait(node, _MASS_FAILURE) if node.unreachable.mass_failure else None


def check_second_signal(node: Node, host: Host, context: Context) -> Decision | None:
    """A second witness must be silent too, or EC2's checks must fail; and none may answer."""
    if watcher_still_reports(node, context):
        return keep_and_alert(node, host, "its watcher still reports")
    if idle.current_heartbeat(node, context) and not impaired_and_in_hook(node, context):
        return _await_second_signal(node)
    had_watcher = node.instance_id in context.stored.heartbeats
    if not (had_watcher or remote_tasks.ever_answered(node, context) or _impaired(node, context)):
        return keep_and_alert(node, host, "no second witness can say whether it is dead")
    if context.settings.uses_ssh and (decision := check_ssh_down(node, host, context)):
        return decision
    match context.observed.probe_results.get(host.name):
        case None:
            return Decision(node, Action.PROBE)
        case ProbeResult.NO_RESPONSE:
            return None
        case ProbeResult.UNKNOWN:
            return keep_and_alert(node, host, "it cannot be probed just now")
    return keep_and_alert(node, host, "the machine answers on the network")


def check_ssh_down(node: Node, host: Host, context: Context) -> Decision | None:
    silent_since = node.unreachable.since if node.unreachable else context.now
    fresh = (
        min(PROBE_FRESH_SECONDS, context.settings.cluster.dead_after) + remote_tasks.PROBE_SECONDS
    )
    probe = remote_tasks.latest(
        node, TaskKind.PROBE, context, since=max(silent_since, context.now - fresh)
    )
    waiting = _await_second_signal(node).node.reason
    if probe is None:
        return remote_tasks.begin(
            node, TaskKind.PROBE, remote_tasks.PROBE_SECONDS, waiting, context
        )
    if probe.status is None:
        return remote_tasks.await_end(node, probe, waiting, context)
    if probe.status is TaskStatus.NO_RESPONSE:
        return None
    return keep_and_alert(node, host, f"SSH: {probe.detail}" if probe.detail else "it answers SSH")


def watcher_still_reports(node: Node, context: Context) -> bool:
    heartbeat = idle.current_heartbeat(node, context)
    return bool(heartbeat and node.unreachable and heartbeat.sent_at > node.unreachable.since)


def _impaired(node: Node, context: Context) -> bool:
    status_check = (context.observed.instance_statuses or {}).get(node.instance_id or "")
    return status_check is not None and status_check.impaired


def impaired_and_in_hook(node: Node, context: Context) -> bool:
    """It fails EC2's checks and Auto Scaling is removing it, so there is no use in waiting."""
    return node.hooked_at is not None and _impaired(node, context)


def _await_second_signal(node: Node) -> Decision:
    if node.reason.code == "silent_spared":
        return wait(node, node.reason)  # asking again must not clear the alert
    text = "the scheduler cannot reach it; waiting to hear from other witnesses"
    return wait(node, Reason("awaiting_witnesses", text), 2)


def keep_and_alert(node: Node, host: Host, why: str) -> Decision:
    work = f" with {describe_work(host)}" if host.jobs else ""
    text = (
        f"the scheduler cannot reach it, so it is fenced{work}; not terminated: {why}."
        " Restart its daemon, or drain it with --terminate --force"
    )
    return wait(node, Reason("silent_spared", text, Severity.ALERT))
