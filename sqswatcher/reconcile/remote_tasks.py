"""Runs the remote tasks that a pass recorded, each in its own thread.

The rules limit how many run at once, and the adapters limit how long each one takes.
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
    reconciler: Reconciler, planned: Sequence[tuple[Node, RemoteTask]], on_done: Callable[[], None]
) -> list[threading.Thread]:
    def run_task(node: Node, task: RemoteTask) -> None:
        try:
            _run(reconciler, node, task)
        except LedgerError as error:
            # The rules will time the task out and start it again.
            log.error("%s", error)
        on_done()

    threads = [threading.Thread(target=run_task, args=each, daemon=True) for each in planned]
    for thread in threads:
        thread.start()
    return threads


def _run(reconciler: Reconciler, node: Node, task: RemoteTask) -> None:
    adapters, ledger, instance_id = reconciler.adapters, reconciler.ledger, node.instance_id or ""
    if task.kind is TaskKind.CONSOLE:
        try:
            output = read_console(adapters.clients, instance_id)
            result = RemoteTaskResult(TaskStatus.DONE, output=output)
        except AwsError as error:
            result = RemoteTaskResult(TaskStatus.FAILED, printable(str(error)))
    else:
        trusts_key = partial(ledger.remote_tasks.pin, instance_id)
        result = adapters.ssh.run(
            node.label, node.address, trusts_key, task.command, task.limit_seconds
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
