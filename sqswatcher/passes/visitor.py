"""Makes the SSH connections that a pass recorded, each in a thread of its own.

The rules bound how many there are at once, and the adapter how long each takes.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sqswatcher.ledger.database import LedgerError
from sqswatcher.ledger.history import Event
from sqswatcher.passes.reconciler import Reconciler
from sqswatcher.rules.node import Node, Reason
from sqswatcher.rules.world import Purpose, Reception, Visit

log = logging.getLogger(__name__)


def start_visits(
    reconciler: Reconciler, planned: Sequence[tuple[Node, Visit]], ended: Callable[[], None]
) -> list[threading.Thread]:
    def make(node: Node, visit: Visit) -> None:
        try:
            _make(reconciler, node, visit)
        except LedgerError as error:
            log.error("%s", error)  # the rules give up on the visit, and begin it again
        ended()

    threads = [threading.Thread(target=make, args=each, daemon=True) for each in planned]
    for thread in threads:
        thread.start()
    return threads


def _make(reconciler: Reconciler, node: Node, visit: Visit) -> None:
    ssh, ledger = reconciler.outside.ssh, reconciler.ledger
    target = node.label, node.address, partial(ledger.visits.pin, node.instance_id or node.label)
    events = []
    if visit.purpose is Purpose.PROBE:
        outcome = ssh.probe(*target, visit.limit_seconds)
    else:
        command = reconciler.outside.settings.pools[node.pool or ""].before_terminate
        outcome = ssh.run(*target, command, visit.limit_seconds)
        reason = Reason("before_terminate_done", "before_terminate succeeded")
        if outcome.reception is not Reception.DONE:
            reason = Reason("before_terminate_failed", f"before_terminate failed: {outcome.detail}")
        events.append(replace(Event.about(node), reason=reason))
    ledger.visits.end(replace(visit, ended_at=ledger.now(), **vars(outcome)), events)
    for event in events:
        reconciler.listener(event)
