"""Makes the visits that a pass recorded, each in a thread of its own.

The rules bound how many there are at once, and the adapter how long each takes.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nodecore.aws import AwsError
from nodecore.logs import printable
from sqswatcher.adapters.console import read_console
from sqswatcher.ledger.database import LedgerError
from sqswatcher.model.events import Event
from sqswatcher.passes.reconciler import Reconciler
from sqswatcher.rules.node import Node, Reason
from sqswatcher.rules.world import Purpose, Reception, Visit, VisitResult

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
    outside, ledger, instance_id = reconciler.outside, reconciler.ledger, node.instance_id or ""
    if visit.purpose is Purpose.CONSOLE:
        try:
            result = VisitResult(Reception.DONE, output=read_console(outside.clients, instance_id))
        except AwsError as error:
            result = VisitResult(Reception.FAILED, printable(str(error)))
    else:
        trusts = partial(ledger.visits.pin, instance_id)
        result = outside.ssh.run(
            node.label, node.address, trusts, visit.command, visit.limit_seconds
        )
    events = []
    if visit.purpose is Purpose.FAREWELL:
        reason = Reason("before_terminate_done", "before_terminate succeeded")
        if result.reception is not Reception.DONE:
            reason = Reason("before_terminate_failed", f"before_terminate failed: {result.detail}")
        events.append(replace(Event.about(node), reason=reason))
    ledger.visits.end(replace(visit, ended_at=ledger.now(), **vars(result)), events)
    for event in events:
        reconciler.listener(event)
