"""`nodectl drain`, `undrain`, `hold` and `release`: record an order, then run passes for it."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from nodecore.durations import format_duration
from nodecore.errors import NodectlError, SettingsError
from nodecore.logs import printable
from nodectl import progress, selection
from nodectl.output import brief
from nodectl.session import Session
from sqswatcher.rules import orders
from sqswatcher.rules.node import Node, State, Step, Tone
from sqswatcher.rules.verdict import Mandate

WAIT_POLL_SECONDS = (0.5, 10)

Change = Callable[[Node, float, str], Node]


def drain(
    session: Session, hosts: Sequence[str], *, terminate: bool, within: float | None, wait: bool
) -> None:
    verb = "drain and terminate" if terminate else "drain"
    began = time.time()
    nodes = _order(session, hosts, verb, partial(orders.drain, terminate=terminate, within=within))
    if session.dry_run:
        if within is not None:
            when = f"still running in {format_duration(within)} " if within else ""
            session.out.line(f"Jobs {when}would be requeued if rerunnable, else deleted.")
        return

    def stuck(node: Node) -> bool:
        return _in_trouble(node) or (node.order is None and node.state is not State.GONE)

    goal = {State.GONE} if terminate else {State.GONE, State.DRAINED}
    nodes, pause = _carry_out(session, nodes)
    if wait:
        with progress.waiting(len(nodes)) as tell:
            while left := [node for node in nodes if node.state not in goal and not stuck(node)]:
                tell(len(nodes) - len(left), f"{brief(left[0].label)}: {left[0].reason.text}")
                time.sleep(pause)
                nodes, pause = _carry_out(session, nodes)
    for event in session.ledger.history.events([node.id for node in nodes], None):
        if event.at >= began and event.reason.code.startswith(("evicting", "job_")):
            session.out.line(f"{event.host}: {event.reason.text}")
    _conclude(session, nodes, [node for node in nodes if stuck(node)])
    if any(node.state not in goal for node in nodes):
        paused = session.ledger.books.paused()
        if paused or not session.ledger.locks.daemon_running():
            cause = "paused" if paused else "not running"
            session.out.warn(
                f"sqswatcher is {cause}, so only a repeat with --wait will finish this"
            )


def undrain(session: Session, hosts: Sequence[str]) -> None:
    nodes = _order(session, hosts, "undrain", orders.undrain)
    if not session.dry_run:
        nodes, _ = _carry_out(session, nodes)
        _conclude(session, nodes, [node for node in nodes if node.fence or node.placement])


def hold(session: Session, hosts: Sequence[str], *, seconds: float | None, why: str | None) -> None:
    change = partial(orders.hold, seconds=seconds, why=why and printable(why))
    nodes = _order(session, hosts, "hold", change)
    if not session.dry_run:
        _conclude(session, nodes, [])


def release(session: Session, hosts: Sequence[str]) -> None:
    nodes = _order(session, hosts, "release", orders.release)
    if not session.dry_run:
        _conclude(session, nodes, [])


def _order(session: Session, hosts: Sequence[str], verb: str, change: Change) -> list[Node]:
    """Apply a change to all the named nodes, or to none."""
    words = [selection.parse(host) for host in hosts]
    ledger, nobody = session.ledger, Mandate(only=lambda _: False)
    if session.dry_run:
        world, plan = session.foresee(nobody)
        chosen = selection.choose(words, plan.books.nodes.values())
        nodes = [change(node, world.now, session.operator) for node in chosen]
        session.out.headline(f"would {verb}")
        for node in nodes:
            host = world.scheduler.hosts.get(node.host or "")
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
        books = ledger.books.load()
        chosen = selection.choose(words, books.nodes.values())
        nodes = [change(node, ledger.now(), session.operator) for node in chosen]
        ledger.books.save(books, books.with_nodes(nodes))
    session.out.headline(verb)
    ledger.locks.nudge_daemon()
    return nodes


def _carry_out(session: Session, nodes: Sequence[Node]) -> tuple[list[Node], float]:
    """Take these nodes as far as they can go now. Also says when another pass is worth it."""
    ids = {node.id for node in nodes}
    mandate = Mandate(only=lambda node: node.id in ids, attended=True)
    done: set[tuple[int, str]] = set()
    while True:
        result = session.reconciler.run(mandate)
        session.run_errands(result.errands)
        # A pass sets only so many errands, and each may lead to another; so go on while it does.
        errands = {(node.id, "terminate") for node in result.errands.terminations}
        errands |= {(node.id, visit.purpose) for node, visit in result.errands.visits}
        if done >= errands:
            break
        done |= errands
    current = session.ledger.books.load().nodes
    gone = {n.id: n for n in session.ledger.books.gone()} if ids - current.keys() else {}
    shortest, longest = WAIT_POLL_SECONDS
    pause = max(shortest, min(longest, result.look_again or longest))
    return [current.get(node.id) or gone[node.id] for node in nodes], pause


def _in_trouble(node: Node) -> bool:
    throttled = node.trouble is not None and node.trouble.step is Step.TERMINATE
    untouchable = node.reason.code in ("static", "unlisted", "not_member")
    return untouchable or (node.reason.tone is Tone.ALERT and not throttled)


def _conclude(session: Session, nodes: Sequence[Node], failed: Sequence[Node]) -> None:
    session.out.data({"dry_run": False, "nodes": list(map(_as_data, nodes))})
    for node in nodes:
        session.out.line(f"{node.label} is {node.state}: {node.reason.text}")
    if failed:
        raise NodectlError("; ".join(f"{node.label}: {_cause(node)}" for node in failed[:3]))


def _cause(node: Node) -> str:
    # By now a refused node is back in service, with an everyday reason.
    if node.order is None and node.refusal and not node.trouble:
        return f"AWS refused to terminate it: {node.refusal.cause}"
    return node.reason.text


def _as_data(node: Node) -> dict[str, str | None]:
    return {
        "host": node.host,
        "instance_id": node.instance_id,
        "state": node.state,
        "reason": node.reason.text,
        "reason_code": node.reason.code,
    }
