"""Makes the visits that a pass recorded, each in a thread of its own.

The rules bound how many there are at once, and the adapter how long each takes.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nodecore.aws import AwsError
from nodecore.text import printable
from sqswatcher.aws.console import read_console
from sqswatcher.ledger.database import LedgerError
from sqswatcher.model.events import Event
from sqswatcher.model.node import Node
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.model.remote_task import RemoteTask, RemoteTaskResult, TaskKind, TaskStatus
from sqswatcher.reconcile.reconciler import Reconciler

log = logging.getLogger(__name__)


def start_remote_tasks(
    reconciler: Reconciler, planned: Sequence[tuple[Node, RemoteTask]], ended: Callable[[], None]
) -> list[threading.Thread]:
    def make(node: Node, task: RemoteTask) -> None:
        try:
            _run(reconciler, node, task)
        except LedgerError as error:
            log.error("%s", error)  # the rules give up on the visit, and begin it again
        ended()

    threads = [threading.Thread(target=make, args=each, daemon=True) for each in planned]
    for thread in threads:
        thread.start()
    return threads


def _run(reconciler: Reconciler, node: Node, task: RemoteTask) -> None:
    adapters, ledger, instance_id = reconciler.adapters, reconciler.ledger, node.instance_id or ""
    if task.kind is TaskKind.CONSOLE:
        try:
            result = RemoteTaskResult(
                TaskStatus.DONE, output=read_console(adapters.clients, instance_id)
            )
        except AwsError as error:
            result = RemoteTaskResult(TaskStatus.FAILED, printable(str(error)))
    else:
        trusts = partial(ledger.remote_tasks.pin, instance_id)
        result = adapters.ssh.run(
            node.label, node.address, trusts, task.command, task.limit_seconds
        )
    events = []
    if task.kind is TaskKind.BEFORE_TERMINATE:
        reason = Reason(ReasonCode.BEFORE_TERMINATE_DONE, "before_terminate succeeded")
        if result.status is not TaskStatus.DONE:
            reason = Reason(
                ReasonCode.BEFORE_TERMINATE_FAILED, f"before_terminate failed: {result.detail}"
            )
        events.append(replace(Event.about(node), reason=reason))
    ledger.remote_tasks.end(replace(task, ended_at=ledger.now(), **vars(result)), events)
    for event in events:
        reconciler.listener(event)
