"""`nodectl drain`, `undrain`, `hold` and `release`: record an order, then run passes for it."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from nodecore.durations import format_duration
from nodecore.errors import NodectlError, SettingsError
from nodecore.text import printable
from nodectl import progress, selection
from nodectl.output import host_label
from nodectl.session import Session
from sqswatcher.model.node import Action, Node, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Severity
from sqswatcher.rules import operator
from sqswatcher.rules.context import PassOptions

WAIT_POLL_SECONDS = (0.5, 10)

Change = Callable[[Node, float, str], Node]


def drain(
    session: Session, hosts: Sequence[str], *, terminate: bool, within: float | None, wait: bool
) -> None:
    verb = "drain and terminate" if terminate else "drain"
    began = time.time()
    nodes = _order(
        session, hosts, verb, partial(operator.drain, terminate=terminate, within=within)
    )
    if session.dry_run:
        if within is not None:
            when = f"still running in {format_duration(within)} " if within else ""
            session.out.line(f"Jobs {when}would be requeued if rerunnable, else deleted.")
        return

    def stuck(node: Node) -> bool:
        return _in_trouble(node) or (
            node.drain_request is None and node.state is not NodeState.GONE
        )

    goal = {NodeState.GONE} if terminate else {NodeState.GONE, NodeState.DRAINED}
    nodes, pause = _carry_out(session, nodes)
    if wait:
        with progress.waiting(len(nodes)) as tell:
            while left := [node for node in nodes if node.state not in goal and not stuck(node)]:
                tell(len(nodes) - len(left), f"{host_label(left[0].label)}: {left[0].reason.text}")
                time.sleep(pause)
                nodes, pause = _carry_out(session, nodes)
    for event in session.ledger.history.events([node.id for node in nodes], None):
        if event.at >= began and event.reason.code.startswith(("evicting", "job_")):
            session.out.line(f"{event.host}: {event.reason.text}")
    _conclude(session, nodes, [node for node in nodes if stuck(node)])
    if any(node.state not in goal for node in nodes):
        paused = session.ledger.state.paused()
        if paused or not session.ledger.locks.daemon_running():
            cause = "paused" if paused else "not running"
            session.out.warn(
                f"sqswatcher is {cause}, so only a repeat with --wait will finish this"
            )


def undrain(session: Session, hosts: Sequence[str]) -> None:
    nodes = _order(session, hosts, "undrain", operator.undrain)
    if not session.dry_run:
        nodes, _ = _carry_out(session, nodes)
        _conclude(session, nodes, [node for node in nodes if node.fence or node.detach_undo])


def hold(session: Session, hosts: Sequence[str], *, seconds: float | None, why: str | None) -> None:
    change = partial(operator.hold, seconds=seconds, why=why and printable(why))
    nodes = _order(session, hosts, "hold", change)
    if not session.dry_run:
        _conclude(session, nodes, [])


def release(session: Session, hosts: Sequence[str]) -> None:
    nodes = _order(session, hosts, "release", operator.release)
    if not session.dry_run:
        _conclude(session, nodes, [])


def _order(session: Session, hosts: Sequence[str], verb: str, change: Change) -> list[Node]:
    """Apply a change to all the named nodes, or to none."""
    selectors = [selection.parse(host) for host in hosts]
    ledger, nobody = session.ledger, PassOptions(only=lambda _: False)
    if session.dry_run:
        observed, plan = session.preview(nobody)
        chosen = selection.choose(selectors, plan.stored.nodes.values())
        nodes = [change(node, observed.now, session.operator) for node in chosen]
        session.out.headline(f"would {verb}")
        for node in nodes:
            host = observed.scheduler.hosts.get(node.host or "")
            work = [f"job {job.id}" for job in host.jobs] if host else []
            work += [f"reservation {name}" for name in host.reservations] if host else []
            session.out.line(f"{node.label}, which has {', '.join(work) or 'no job'}")
        session.out.data({"dry_run": True, "nodes": list(map(_as_data, chosen))})
        return nodes
    try:
        session.reconciler.run(nobody)
    except SettingsError:
        raise
    except NodectlError as error:
        # An order is still worth recording during an outage: a hold above all.
        session.out.warn(f"Going by the ledger alone: {error}")
    with ledger.locks.for_pass():
        stored = ledger.state.load()
        chosen = selection.choose(selectors, stored.nodes.values())
        nodes = [change(node, ledger.now(), session.operator) for node in chosen]
        ledger.state.save(stored, stored.with_nodes(nodes))
    session.out.headline(verb)
    ledger.locks.request_pass()
    return nodes


def _carry_out(session: Session, nodes: Sequence[Node]) -> tuple[list[Node], float]:
    """Take these nodes as far as they can go now. Also says when another pass is worth it."""
    ids = {node.id for node in nodes}
    pass_options = PassOptions(only=lambda node: node.id in ids, interactive=True)
    done: set[tuple[int, str]] = set()
    while True:
        result = session.reconciler.run(pass_options)
        session.run_deferred(result.deferred)
        # A pass sets only so many errands, and each may lead to another; so go on while it does.
        deferred = {(node.id, "terminate") for node in result.deferred.terminations}
        deferred |= {(node.id, task.kind) for node, task in result.deferred.remote_tasks}
        if done >= deferred:
            break
        done |= deferred
    current = session.ledger.state.load().nodes
    gone = {n.id: n for n in session.ledger.state.gone()} if ids - current.keys() else {}
    shortest, longest = WAIT_POLL_SECONDS
    pause = max(shortest, min(longest, result.recheck_seconds or longest))
    return [current.get(node.id) or gone[node.id] for node in nodes], pause


def _in_trouble(node: Node) -> bool:
    throttled = node.action_failure is not None and node.action_failure.action is Action.TERMINATE
    untouchable = node.reason.code in (
        ReasonCode.STATIC,
        ReasonCode.UNLISTED,
        ReasonCode.NOT_MEMBER,
    )
    return untouchable or (node.reason.severity is Severity.ALERT and not throttled)


def _conclude(session: Session, nodes: Sequence[Node], failed: Sequence[Node]) -> None:
    session.out.data({"dry_run": False, "nodes": list(map(_as_data, nodes))})
    for node in nodes:
        session.out.line(f"{node.label} is {node.state}: {node.reason.text}")
    if failed:
        raise NodectlError("; ".join(f"{node.label}: {_cause(node)}" for node in failed[:3]))


def _cause(node: Node) -> str:
    # By now a refused node is back in service, with an everyday reason.
    if node.drain_request is None and node.terminate_refusal and not node.action_failure:
        return f"AWS refused to terminate it: {node.terminate_refusal.cause}"
    return node.reason.text


def _as_data(node: Node) -> dict[str, str | None]:
    return {
        "host": node.host,
        "instance_id": node.instance_id,
        "state": node.state,
        "reason": node.reason.text,
        "reason_code": node.reason.code,
    }
