"""Decides when to start a remote task: an SSH command, an SSH probe or a console read.

A task runs in the background, and a later pass reads its result.
"""

from dataclasses import replace

from sqswatcher.model.node import Action, Node
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity
from sqswatcher.model.remote_task import RemoteTask, TaskKind, TaskStatus
from sqswatcher.rules.context import Context
from sqswatcher.rules.decision import Decision, wait
from sqswatcher.rules.safety import ALLOWED, Blocked, Check

PROBE_SECONDS = 5
CONSOLE_SECONDS = 120
# The limit is per kind of task, so that hung commands of one kind do not block the others.
MAX_CONCURRENT_TASKS = 32
# A task with no result this long after its time limit died with the process that started it.
OVERDUE_SECONDS = 10
BASELINE_RETRY_SECONDS = 600
# How long a watcher may take to report that nodectl's own SSH session has ended.
LOGOUT_SECONDS = 10


def latest(node: Node, kind: TaskKind, context: Context, since: float = 0) -> RemoteTask | None:
    """Return the node's last task of this kind, unless it began before `since` or was abandoned."""
    task = context.stored.remote_tasks.get((node.id, kind))
    if task is None or task.began_at < since:
        return None
    return task if task.status or _is_running(task, context) else None


def begin(
    node: Node,
    kind: TaskKind,
    limit_seconds: float,
    reason: Reason,
    context: Context,
    command: str | None = None,
) -> Decision:
    node = replace(node, reason=reason)
    if kind not in context.open_tasks:
        tasks = context.stored.remote_tasks.values()
        context.open_tasks[kind] = sum(
            each.kind is kind and _is_running(each, context) for each in tasks
        )
    if context.open_tasks[kind] >= MAX_CONCURRENT_TASKS:
        return Decision(node, recheck_seconds=2)
    context.open_tasks[kind] += 1
    task = RemoteTask(
        node.id, kind, context.now, limit_seconds, ever_answered(node, context), command=command
    )
    return Decision(node, Action.RUN_REMOTE_TASK, task=task)


def await_end(node: Node, task: RemoteTask, reason: Reason, context: Context) -> Decision:
    """Wait for a task. Its end triggers a pass, so the recheck matters only if its process died."""
    return wait(node, reason, task.began_at + task.limit_seconds + OVERDUE_SECONDS - context.now)


def ever_answered(node: Node, context: Context) -> bool:
    probe = context.stored.remote_tasks.get((node.id, TaskKind.PROBE))
    return bool(probe and (probe.answered_before or probe.status is TaskStatus.DONE))


def baseline_ssh_probe(decision: Decision, context: Context) -> Decision:
    """Probe a healthy node once. A later SSH failure is evidence only if SSH used to work."""
    node = decision.node
    if not context.settings.uses_ssh or node.unreachable or ever_answered(node, context):
        return decision
    # sshd may start after the scheduler's daemon, so the first tries come sooner.
    pause = min(BASELINE_RETRY_SECONDS, max(PROBE_SECONDS, (context.now - node.since) / 2))
    if latest(node, TaskKind.PROBE, context, since=context.now - pause - PROBE_SECONDS):
        return decision
    probe = begin(node, TaskKind.PROBE, PROBE_SECONDS, node.reason, context)
    return probe if probe.action else decision


def may_be_our_login(node: Node, context: Context) -> bool:
    """Whether a reported login may be nodectl's own SSH session, which a watcher also counts."""
    return any(
        task and (task.ended_at is None or context.now < task.ended_at + LOGOUT_SECONDS)
        for task in (
            latest(node, TaskKind.JOIN, context),
            latest(node, TaskKind.BEFORE_TERMINATE, context),
        )
    )


def run_before_terminate(node: Node, context: Context, *, may_keep: bool) -> Check:
    """Block until `before_terminate` has run, and if the pool says so, until it has succeeded."""
    pool, kind = context.pool(node), TaskKind.BEFORE_TERMINATE
    if not pool.before_terminate:
        return ALLOWED

    def run(reason: Reason) -> Blocked:
        seconds = pool.before_terminate_timeout
        return Blocked(begin(node, kind, seconds, reason, context, pool.before_terminate))

    task = latest(node, kind, context, since=node.since)
    if task is None:
        return run(Reason(ReasonCode.BEFORE_TERMINATE, "running before_terminate on the node"))
    if task.ended_at is None:
        return Blocked(await_end(node, task, node.reason, context))
    if task.status is TaskStatus.DONE or pool.before_terminate_failure != "keep" or not may_keep:
        return ALLOWED
    left = task.ended_at + context.settings.cluster.dead_after - context.now
    text = (
        f"kept, because before_terminate failed: {task.detail};"
        " to terminate it anyway, drain it with --terminate --force"
    )
    kept = Reason(ReasonCode.BEFORE_TERMINATE_FAILED, text, Severity.ALERT)
    return Blocked(wait(node, kept, left)) if left > 0 else run(kept)


def save_console(node: Node, context: Context) -> Decision | None:
    """Fetch the console output of a node that failed to boot. Return None after one attempt."""
    reason = Reason(ReasonCode.SAVING_CONSOLE, "saving its console output")
    task = latest(node, TaskKind.CONSOLE, context)
    if task is None:
        return begin(node, TaskKind.CONSOLE, CONSOLE_SECONDS, reason, context)
    return await_end(node, task, reason, context) if task.ended_at is None else None


def _is_running(task: RemoteTask, context: Context) -> bool:
    overdue = context.now > task.began_at + task.limit_seconds + OVERDUE_SECONDS
    return task.status is None and not overdue
