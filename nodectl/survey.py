"""Joins the scheduler, EC2 and the ledger into one description of each node."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nodecore.errors import NodectlError, SettingsError
from nodectl.session import Session
from sqswatcher.rules.growth.demand import Outlook
from sqswatcher.rules.node import Node, Reason, State, Tone
from sqswatcher.rules.verdict import Mandate, Verdict
from sqswatcher.rules.world import Books, World


@dataclass(frozen=True)
class Survey:
    books: Books
    now: float
    world: World | None
    verdicts: dict[int, Verdict]
    failure: NodectlError | None
    """Why only the ledger's last knowledge can be shown."""
    daemon_running: bool
    last_pass_seconds: float | None
    outlook: Outlook
    held_jobs: Mapping[str, str]
    """Those that we hold, each with what it waits for."""

    @staticmethod
    def take(session: Session) -> "Survey":
        ledger = session.ledger
        books, world, verdicts, failure = ledger.books.load(), None, {}, None
        last_pass = books.observed_at and ledger.now() - books.observed_at
        outlook, held = Outlook(), {}
        try:
            world, plan = session.foresee(Mandate())
            books, verdicts = plan.books, {verdict.node.id: verdict for verdict in plan.verdicts}
            outlook, held = plan.outlook, plan.held.waiting
        except SettingsError:
            raise
        except NodectlError as error:
            failure = error
        now, running = ledger.now(), ledger.locks.daemon_running()
        return Survey(books, now, world, verdicts, failure, running, last_pass, outlook, held)

    @property
    def standstill(self) -> str | None:
        """Why nothing will happen unless an operator makes it."""
        if self.books.paused:
            return f"paused {self.books.paused}"
        return None if self.daemon_running else "sqswatcher is not running"

    def reason(self, node: Node) -> Reason:
        return self.verdicts[node.id].node.reason if node.id in self.verdicts else node.reason

    def describe(self, node: Node) -> dict[str, Any]:
        """One row of `status --json`."""
        host = instance = jobs = None
        if self.world and node.state is not State.GONE:
            host = self.world.scheduler.hosts.get(node.host or "")
            instance = self.world.cloud.instances.get(node.instance_id or "")
        if node.state is State.GONE or (self.world and not (host and host.problem)):
            jobs = [job.id for job in host.jobs] if host else []
        verdict, reason = self.verdicts.get(node.id), self.reason(node)
        return {
            "host": node.host,
            "instance_id": node.instance_id,
            "state": node.state,
            "jobs": jobs,
            "reason": reason.text,
            "reason_code": reason.code,
            "alert": reason.tone is Tone.ALERT,
            "next": verdict.course if verdict else None,
            "pool": node.pool,
            "address": node.address,
            "instance_state": instance.state if instance else None,
            "reachable": host.reachable if host else None,
            "fenced": host.fenced if host else None,
            "held": node.hold is not None,
            "seconds_in_state": max(0, round(self.now - node.since)),
        }
