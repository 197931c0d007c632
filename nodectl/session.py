"""What one run of `nodectl` works with."""

import getpass
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nodecore.errors import NodectlError
from nodecore.logs import printable
from nodecore.settings import load_settings
from nodectl.output import Output
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.rules.decide import Plan
from sqswatcher.rules.verdict import Mandate
from sqswatcher.rules.world import World

if TYPE_CHECKING:
    from sqswatcher.passes.reconciler import Errands, Reconciler


class Session:
    def __init__(self, config: Path, *, as_json: bool, dry_run: bool) -> None:
        """A `dry_run` changes nothing, and so does not create the ledger either."""
        self.settings = load_settings(config, head=True)
        self.dry_run = dry_run
        self.ledger = Ledger(self.settings.cluster, create=not dry_run)
        self.out = Output(self.settings.cluster.name, as_json=as_json)

    @cached_property
    def reconciler(self) -> "Reconciler":
        # Imported here, so that commands that need only the ledger do not load boto3.
        from sqswatcher.adapters.surroundings import Surroundings
        from sqswatcher.passes.reconciler import Reconciler

        return Reconciler(Surroundings(self.settings), self.ledger, listener=lambda _: None)

    def reopen_ledger(self) -> None:
        """For a long look: the daemon may since have created the ledger, or someone replaced it."""
        self.ledger.database.close()
        self.ledger = Ledger(self.settings.cluster, create=not self.dry_run)
        self.reconciler.ledger = self.ledger

    def run_errands(self, errands: "Errands") -> None:
        """Do what the daemon would leave to its threads, and wait for it."""
        from sqswatcher.passes.courier import send_terminations
        from sqswatcher.passes.hooks import HookKeeper
        from sqswatcher.passes.visitor import start_visits

        visits = start_visits(self.reconciler, errands.visits, self.ledger.locks.nudge_daemon)
        send_terminations(self.reconciler, errands.terminations, attended=True)
        try:
            HookKeeper(self.reconciler.outside).complete(errands.releases)
        except NodectlError as error:
            self.out.warn(str(error))  # the hook times out by itself
        for thread in visits:
            thread.join()

    @property
    def operator(self) -> str:
        try:
            return printable(os.environ.get("SUDO_USER") or getpass.getuser())
        except (KeyError, OSError):
            return f"uid {os.getuid()}"

    def foresee(self, mandate: Mandate) -> tuple[World, Plan]:
        """What a pass would do now, were it not paused."""
        observer = self.reconciler.observer
        books = self.ledger.books.load()
        world = observer.observe(books, mandate)
        plan = observer.foresee(world, replace(books, paused=None), mandate)
        return world, replace(plan, books=replace(plan.books, paused=books.paused))
