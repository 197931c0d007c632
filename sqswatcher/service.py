"""The running daemon: one thread receives, one runs passes, and others run their errands."""

import contextlib
import logging
import queue
import threading
import time

from nodecore.aws import AwsError
from nodecore.daemon import Daemon
from nodecore.durations import format_duration
from nodecore.errors import NodectlError
from nodecore.logs import printable
from nodecore.settings import Settings
from sqswatcher.adapters.queue import Queue
from sqswatcher.adapters.surroundings import Surroundings
from sqswatcher.adapters.topic import Topic
from sqswatcher.alarm import Alarm
from sqswatcher.alerting import Alerter
from sqswatcher.intake.filing import Urgency
from sqswatcher.intake.receiver import ASSISTANTS, Receiver
from sqswatcher.ledger.database import LedgerError
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.ledger.upkeep import tidy
from sqswatcher.metrics import Metrics
from sqswatcher.model.events import Event
from sqswatcher.passes.courier import send_terminations
from sqswatcher.passes.hooks import HookKeeper
from sqswatcher.passes.reconciler import Reconciler, Result
from sqswatcher.passes.visitor import start_visits
from sqswatcher.rules.alerts import Concern, describe_bug
from sqswatcher.rules.census import longest_gap
from sqswatcher.rules.node import Node, Tone
from sqswatcher.rules.verdict import Mandate

log = logging.getLogger(__name__)

SOON_SECONDS = 0.5
# EC2's reads can lag behind its own events.
SECOND_LOOK_SECONDS = 1.5
HOUSEKEEPING_SECONDS = 3600
CHORE_SECONDS = 1
# Longer than a pass takes when every call in it times out.
HUNG_SECONDS = 600


def log_event(event: Event) -> None:
    subject = " ".join(filter(None, [event.host, event.instance_id, event.state]))
    level = logging.WARNING if event.reason.tone is Tone.ALERT else logging.INFO
    text = f"{subject}: {event.reason.text}" if subject else event.reason.text
    fields = {"host": event.host, "instance_id": event.instance_id, "state": event.state}
    fields["reason_code"] = event.reason.code
    log.log(level, "%s [%s]", printable(text), event.reason.code, extra={"fields": fields})


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ledger = Ledger(settings.cluster, create=True)
        outside, arn = Surroundings(settings), settings.cluster.alert_topic
        topic = Topic(arn, outside.clients) if arn else None
        self._alerter = Alerter(settings.cluster, self._ledger.alerts, topic)
        self._reconciler = Reconciler(outside, self._ledger, log_event, self._alerter.witness)
        self._hooks = HookKeeper(outside)
        self._metrics = Metrics(settings, self._ledger)
        self._alarm = Alarm(self._ledger.locks.last_nudge)
        self._queue = Queue(settings.cluster)
        self._receiver = Receiver(self._queue, self._ledger.database, settings, self._wake)
        self._terminations = queue.SimpleQueue[list[Node]]()
        self._releases = queue.SimpleQueue[dict[str, str]]()
        self._second_look = threading.Event()
        self._in_pass = threading.Lock()
        self._paused: str | None = None
        self._bugs: set[str] = set()

    def run(self) -> None:
        cluster = self._settings.cluster
        with self._ledger.locks.for_daemon():
            self._ledger.database.check()
            self._receiver.fall_behind()
            self._refuse_another_clusters_queue()
            with contextlib.suppress(LedgerError):  # the passes will report it
                self._ledger.visits.abandon()
            log.info("managing cluster %s: pools %s", cluster.name, ", ".join(self._settings.pools))
            if cluster.metrics_port:
                self._metrics.serve(cluster.metrics_port)
            daemon = Daemon(self._alerter.witness)
            daemon.every(cluster.reconcile_interval, "timing passes", self._alarm.set)
            daemon.every(HOUSEKEEPING_SECONDS, "tidying the ledger", self._tidy)
            daemon.every(CHORE_SECONDS, "delivering alerts", self._alerter.deliver)
            daemon.every(CHORE_SECONDS, "keeping lifecycle hooks alive", self._hooks.keep_alive)
            daemon.forever("completing lifecycle hooks", self._complete_hooks)
            daemon.forever("reading the queue", self._receiver.receive)
            for _ in range(ASSISTANTS):
                daemon.forever("clearing a backlog", self._receiver.assist)
            daemon.forever("the pass", self._pass)
            daemon.forever("terminating", self._send_terminations)
            daemon.expect("the pass", cluster.reconcile_interval + HUNG_SECONDS)
            daemon.run(finish=self._in_pass)
            self._receiver.fall_behind()

    def _refuse_another_clusters_queue(self) -> None:
        """Before any pass acts. If SQS is merely down, the receiver checks once it is back."""
        with contextlib.suppress(AwsError):
            self._queue.verified_url()

    def _wake(self, urgency: Urgency) -> None:
        if urgency is Urgency.NOW:
            self._second_look.set()
            self._alarm.set()
        elif urgency is Urgency.SOON:
            self._alarm.set(SOON_SECONDS)

    def _pass(self) -> None:
        self._alarm.wait()
        if self._second_look.is_set():
            self._second_look.clear()
            self._alarm.set(SECOND_LOOK_SECONDS)
        began = time.monotonic()
        try:
            with self._in_pass:
                result = self._reconciler.run(Mandate())
        except Exception as error:
            self._metrics.note_pass(None, time.monotonic() - began)
            self._alarm.set(min(self._settings.cluster.reconcile_interval, 5))
            if not isinstance(error, NodectlError):
                self._ledger.database.check()  # what looks like a bug may be a damaged row
            raise
        self._metrics.note_pass(result, time.monotonic() - began)
        if result.errands.terminations:
            self._terminations.put(result.errands.terminations)
        self._hooks.follow(result.world, result.books)
        self._releases.put(result.errands.releases)
        start_visits(self._reconciler, result.errands.visits, self._alarm.set)
        self._report(result, time.monotonic() - began)
        if result.look_again is not None:
            self._alarm.set(result.look_again)
        if result.books.paused != self._paused:
            self._paused = result.books.paused
            log.warning("%s", printable(f"paused {self._paused}") if self._paused else "resumed")
        self._ledger.books.note_pass()

    def _report(self, result: Result, seconds: float) -> None:
        plan, report = result.plan, self._alerter.report
        if not result.books.paused:  # a paused pass gives no verdicts, which is no all-clear
            report("the rules", plan.concerns)
        report("timing the nodes", plan.overdue)
        if plan.overdue_jobs is not None:
            report("timing the waiting jobs", plan.overdue_jobs)
        text = (
            f"a pass takes {format_duration(seconds)}, so nodectl reacts slowly."
            " Check how fast the scheduler, DNS and AWS answer: nodectl doctor"
        )
        slow = seconds > longest_gap(self._settings.cluster)
        report("timing the pass", [Concern("slow_pass", text)] if slow else [])
        bugs = {describe_bug(bug): bug for bug in plan.bugs}
        for new in bugs.keys() - self._bugs:
            self._ledger.database.check()
            log.error("%s", printable(new), exc_info=bugs[new])
        self._bugs = set(bugs)

    def _send_terminations(self) -> None:
        send_terminations(self._reconciler, self._terminations.get(), attended=False)
        self._alarm.set()

    def _complete_hooks(self) -> None:
        releases = self._releases.get()
        while not self._releases.empty():
            releases = self._releases.get()  # only the latest pass's word counts
        self._hooks.complete(releases)

    def _tidy(self) -> None:
        tidy(self._ledger.database, self._settings.cluster.keep_history)
