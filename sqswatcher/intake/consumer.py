"""The intake loop: receive, commit, and only then acknowledge."""

import contextlib
import logging
import threading
from collections.abc import Callable, Sequence

from nodecore.errors import NodectlError
from nodecore.settings import Settings
from nodecore.text import printable
from sqswatcher.aws.sqs import BATCH_SIZE, LONG_POLL_SECONDS, SqsMessage, SqsQueue
from sqswatcher.intake.ingest import InboundMessage, Urgency, ingest
from sqswatcher.ledger.database import Database, LedgerError
from sqswatcher.ledger.inbox import open_inbox

log = logging.getLogger(__name__)

# A message that waited longer than this shows a backlog, in which a login may be waiting too.
FRESH_SECONDS = 10
EXTRA_CONSUMERS = 7


class SqsConsumer:
    def __init__(
        self,
        queue: SqsQueue,
        database: Database,
        settings: Settings,
        wake: Callable[[Urgency], None],
    ) -> None:
        self._queue = queue
        self._database = database
        self._settings = settings
        self._wake = wake
        self._current = False
        self._backlog = threading.Event()

    def receive(self) -> None:
        try:
            self._receive()
        except Exception:
            self.mark_behind()
            raise

    def mark_behind(self) -> None:
        self._current = False
        # If this cannot be written, nor can a pass's intents; and the claim expires by itself.
        with contextlib.suppress(LedgerError), open_inbox(self._database) as inbox:
            inbox.mark_behind()

    def drain_backlog(self) -> None:
        """For further threads. While there is a backlog, their round trips to SQS overlap."""
        self._backlog.wait()
        try:
            self._take(self._queue.receive(0), vouch=False)
        except NodectlError:
            self._backlog.clear()
            self.mark_behind()  # the main receiver meets the same fault, and reports it

    def _receive(self) -> None:
        # Until the queue has been seen empty, a long wait would only put off knowing that it is.
        self._take(self._queue.receive(LONG_POLL_SECONDS if self._current else 1), vouch=True)

    def _take(self, deliveries: Sequence[SqsMessage], *, vouch: bool) -> None:
        """Only a long poll shows that the queue is empty, so only its caller may `vouch` for it."""
        (self._backlog.set if len(deliveries) == BATCH_SIZE else self._backlog.clear)()
        now = self._database.now()
        messages = [
            InboundMessage(d.message_id, d.body, now - d.age_seconds, d.stamp, d.sender)
            for d in deliveries
        ]
        with open_inbox(self._database) as inbox:
            filed = ingest(messages, inbox, self._settings)
            if any(delivery.age_seconds > FRESH_SECONDS for delivery in deliveries):
                self._current = False
                inbox.mark_behind()
            elif vouch and len(deliveries) < BATCH_SIZE:
                self._current = True
                if inbox.mark_current(LONG_POLL_SECONDS + FRESH_SECONDS):
                    filed.urgency = Urgency.NOW
        self._wake(filed.urgency)
        for message_id, cause in filed.set_aside.items():
            log.warning("set aside message %s: %s", message_id, printable(cause))
        self._queue.acknowledge(deliveries)
