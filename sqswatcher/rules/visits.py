"""When to connect to a node by SSH. A visit outlasts the pass, which reads its result later."""

from dataclasses import replace

from sqswatcher.rules.node import Node, Reason, Step, Tone
from sqswatcher.rules.verdict import Case, Verdict, wait
from sqswatcher.rules.world import Purpose, Reception, Visit

PROBE_SECONDS = 5
CONSOLE_SECONDS = 120
# For each purpose, so that hung commands of one kind hold up no other.
MOST_AT_ONCE = 32
# A visit with no result this long after its limit was cut off, along with whoever made it.
OVERDUE_SECONDS = 10
GREETING_RETRY_SECONDS = 600
# How long a watcher may take to report that our own session is over.
LOGOUT_SECONDS = 10


def latest(node: Node, purpose: Purpose, case: Case, since: float = 0) -> Visit | None:
    """Its last visit, finished or under way, unless that began too early or was cut off."""
    visit = case.books.visits.get((node.id, purpose))
    if visit is None or visit.began_at < since:
        return None
    return visit if visit.reception or _under_way(visit, case) else None


def begin(
    node: Node,
    purpose: Purpose,
    limit_seconds: float,
    reason: Reason,
    case: Case,
    command: str | None = None,
) -> Verdict:
    node = replace(node, reason=reason)
    if purpose not in case.visitors:
        visits = case.books.visits.values()
        case.visitors[purpose] = sum(v.purpose is purpose and _under_way(v, case) for v in visits)
    if case.visitors[purpose] >= MOST_AT_ONCE:
        return Verdict(node, look_again=2)
    case.visitors[purpose] += 1
    visit = Visit(
        node.id, purpose, case.now, limit_seconds, ever_answered(node, case), command=command
    )
    return Verdict(node, Step.VISIT, visit=visit)


def await_end(node: Node, visit: Visit, reason: Reason, case: Case) -> Verdict:
    """Its end wakes a pass. The deadline is for when whoever made it has died."""
    return wait(node, reason, visit.began_at + visit.limit_seconds + OVERDUE_SECONDS - case.now)


def ever_answered(node: Node, case: Case) -> bool:
    probe = case.books.visits.get((node.id, Purpose.PROBE))
    return bool(probe and (probe.answered_before or probe.reception is Reception.DONE))


def greet(verdict: Verdict, case: Case) -> Verdict:
    """Probe a healthy node once, since only what used to answer can later be called silent."""
    node = verdict.node
    if not case.settings.uses_ssh or node.silence or ever_answered(node, case):
        return verdict
    # sshd may start after the scheduler's daemon, so the first tries come sooner.
    pause = min(GREETING_RETRY_SECONDS, max(PROBE_SECONDS, (case.now - node.since) / 2))
    if latest(node, Purpose.PROBE, case, since=case.now - pause - PROBE_SECONDS):
        return verdict
    greeting = begin(node, Purpose.PROBE, PROBE_SECONDS, node.reason, case)
    return greeting if greeting.step else verdict


def may_be_our_login(node: Node, case: Case) -> bool:
    """A watcher counts a session in which we run a command like any other."""
    return any(
        visit and (visit.ended_at is None or case.now < visit.ended_at + LOGOUT_SECONDS)
        for visit in (latest(node, Purpose.JOIN, case), latest(node, Purpose.FAREWELL, case))
    )


def farewell(node: Node, case: Case, *, may_keep: bool) -> Verdict | None:
    """Run `before_terminate`. None once the node may go."""
    pool = case.pool(node)
    if not pool.before_terminate:
        return None
    running = Reason("before_terminate", "running before_terminate there")
    visit = latest(node, Purpose.FAREWELL, case, since=node.since)
    if visit is None:
        return begin(
            node,
            Purpose.FAREWELL,
            pool.before_terminate_timeout,
            running,
            case,
            pool.before_terminate,
        )
    if visit.ended_at is None:
        return await_end(node, visit, node.reason, case)
    if visit.reception is Reception.DONE or pool.before_terminate_failure != "keep" or not may_keep:
        return None
    left = visit.ended_at + case.settings.cluster.dead_after - case.now
    text = (
        f"kept, since before_terminate failed: {visit.detail}; --terminate --force overrides this"
    )
    kept = Reason("before_terminate_failed", text, Tone.ALERT)
    if left > 0:
        return wait(node, kept, left)
    return begin(
        node, Purpose.FAREWELL, pool.before_terminate_timeout, kept, case, pool.before_terminate
    )


def save_console(node: Node, case: Case) -> Verdict | None:
    """Fetch the console output of a node that did not boot. None once that has been tried."""
    reason = Reason("saving_console", "saving its console output")
    visit = latest(node, Purpose.CONSOLE, case)
    if visit is None:
        return begin(node, Purpose.CONSOLE, CONSOLE_SECONDS, reason, case)
    return await_end(node, visit, reason, case) if visit.ended_at is None else None


def _under_way(visit: Visit, case: Case) -> bool:
    overdue = case.now > visit.began_at + visit.limit_seconds + OVERDUE_SECONDS
    return visit.reception is None and not overdue
