"""`nodectl remove`: takes static hosts out of the scheduler. Their machines are not touched."""

import time
from collections.abc import Sequence

from nodecore.errors import NodectlError
from nodectl import progress, selection
from nodectl.commands.outcomes import conclude
from nodectl.session import Session
from sqswatcher.passes.observing import scheduler_errors
from sqswatcher.rules.matching import short_name
from sqswatcher.rules.node import STRANGERS, Reason
from sqswatcher.rules.verdict import Mandate, describe_work

WAIT_POLL_SECONDS = 2


def remove(session: Session, hosts: Sequence[str], *, wait: bool) -> None:
    names = _choose(session, hosts)
    if session.dry_run:
        conclude(session, "would remove", dict.fromkeys(names))
        return
    failures, busy = _fence_and_purge(session, names)
    if wait:
        with progress.waiting(len(names)) as tell:
            while busy:
                tell(len(names) - len(busy), f"waiting for the jobs on {min(busy)}")
                time.sleep(WAIT_POLL_SECONDS)
                failures, busy = _fence_and_purge(session, names)
    session.ledger.locks.nudge_daemon()
    conclude(session, "removed", {name: failures.get(name) or busy.get(name) for name in names})


def _choose(session: Session, hosts: Sequence[str]) -> list[str]:
    world, plan = session.foresee(Mandate(only=lambda _: False))
    nodes, names = list(plan.books.nodes.values()), []
    for word in map(selection.parse, hosts):
        found = word.among(nodes)
        # One that was added, and never came up, may be on record though not in the scheduler.
        absent = [name for name in plan.books.static_hosts if word.covers(name, None)]
        if not found and not absent:
            raise word.unknown(nodes)
        for node in found:
            if node.state not in STRANGERS:
                raise NodectlError(f"{node.label} is a node of ours; use `nodectl drain`")
            if not word.exact and not world.head.isdisjoint({short_name(node.label), node.address}):
                raise NodectlError(f"{word.text} takes in the head; name it outright to remove it")
        listed = {short_name(node.label) for node in found}
        names += [node.label for node in found] + sorted(set(absent) - listed)
    return list(dict.fromkeys(names))


def _fence_and_purge(
    session: Session, names: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the hosts that cannot be removed, and those that still have work; each with why."""
    with session.ledger.locks.for_pass(), scheduler_errors():
        scheduler, statics = session.reconciler.outside.scheduler, session.ledger.statics
        hosts = scheduler.snapshot().hosts
        gates = {name: hosts[name].open_gates for name in names if name in hosts}
        statics.keep({name: {*statics.fence(name), *closing} for name, closing in gates.items()})
        fenced = scheduler.fence(gates)
        failures, hosts = dict(fenced.failures), fenced.snapshot.hosts
        listed = [hosts[name] for name in names if name in hosts and name not in failures]
        failures |= {host.name: host.problem for host in listed if host.problem}
        busy = {
            host.name: f"it is fenced, and has {describe_work(host)}; repeat this, or give --wait"
            for host in listed
            if not host.empty and not host.problem
        }
        if ready := [host.name for host in listed if host.empty]:
            failures |= scheduler.purge(ready).failures
        done = [name for name in names if name not in failures and name not in busy]
        recorded = session.ledger.books.load().static_hosts
        removed = [name for name in done if short_name(name) in recorded]
        statics.forget(removed, Reason("removed", f"removed by {session.operator}"))
        return failures, busy
