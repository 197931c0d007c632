"""`sqswatcher --observe`: the daemon's decisions, logged and never carried out."""

import logging
import math
from dataclasses import replace

from nodecore.daemon import Daemon
from nodecore.logs import printable
from nodecore.settings import Settings
from sqswatcher.adapters.surroundings import Surroundings
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.passes.observing import Observer
from sqswatcher.rules.node import Step
from sqswatcher.rules.verdict import Mandate

log = logging.getLogger(__name__)


class Rehearsal:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        ledger = Ledger(settings.cluster, create=False)
        self._observer = Observer(Surroundings(settings), ledger.now)
        # Kept in memory. The queue is not read, so no watcher is heard, and none is waited for.
        self._books = replace(ledger.books.load(), reports={}, intake_until=math.inf, paused=None)
        self._said: dict[int, tuple[str, Step | None]] = {}
        self._steered: set[str] = set()

    def run(self) -> None:
        log.info("observing cluster %s: nothing will be changed", self._settings.cluster.name)
        daemon = Daemon()
        daemon.every(self._settings.cluster.reconcile_interval, "the pass", self._pass)
        daemon.run()

    def _pass(self) -> None:
        world = self._observer.observe(self._books, Mandate())
        plan = self._observer.foresee(world, self._books, Mandate())
        self._books = plan.books
        said, self._said = self._said, {}
        for verdict in plan.verdicts:
            node = verdict.node
            self._said[node.id] = node.reason.code, verdict.step
            if said.get(node.id) != self._said[node.id]:
                course = f"; would {verdict.course}" if verdict.course else ""
                log.info("%s", printable(f"{node.label}: {node.reason.text}{course}"))
        steered, self._steered = (
            self._steered,
            {
                f"pool {pool.pool}: would begin {pool.record.reason.text}"
                for pool in plan.pools
                if pool.record.reason and pool.desired is not None
            },
        )
        for line in sorted(self._steered - steered):
            log.info("%s", line)
