"""One cluster, opened for the other modules of this package."""

import getpass
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from nodecore.settings import Settings
from nodecore.text import printable, without_domain
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.model.observation import Observation
from sqswatcher.rules.context import PassOptions
from sqswatcher.rules.decide import Plan

if TYPE_CHECKING:
    from sqswatcher.reconcile.adapters import Adapters
    from sqswatcher.reconcile.pass_runner import PassRunner
    from sqswatcher.reconcile.reconciler import PassResult

# Brings the ledger up to date with the scheduler and AWS, and acts on no node.
NO_NODES = PassOptions(only=lambda _: False)


class Cluster:
    def __init__(self, settings: Settings, *, dry_run: bool, warn: Callable[[str], None]) -> None:
        """A `dry_run` changes nothing, and so does not create the ledger either.

        `warn` is told of each problem that does not stop the work.
        """
        self.settings = settings
        self.dry_run = dry_run
        self.warn = warn
        self.ledger = Ledger(settings.cluster, create=not dry_run)

    @property
    def adapters(self) -> "Adapters":
        return self._runner.reconciler.adapters

    @property
    def operator(self) -> str:
        """The person to name in the history."""
        try:
            return printable(os.environ.get("SUDO_USER") or getpass.getuser())
        except (KeyError, OSError):
            return f"uid {os.getuid()}"

    def run_pass(self, pass_options: PassOptions) -> "PassResult":
        return self._runner.run(pass_options)

    def preview(self, pass_options: PassOptions) -> tuple[Observation, Plan]:
        """What a pass would do now, were it not paused."""
        from sqswatcher.reconcile.dry_run import DryRun

        observer = self._runner.reconciler.observer
        stored = self.ledger.state.load()
        observed = observer.observe(stored, pass_options)
        plan = DryRun(observer, observed, replace(stored, paused=None), pass_options).run()
        return observed, replace(plan, stored=replace(plan.stored, paused=stored.paused))

    def host_names(self) -> set[str]:
        """From the ledger alone, so it is quick."""
        return {without_domain(node.label) for node in self.ledger.state.load().nodes.values()}

    def check_ledger(self) -> None:
        """Raises an error that says what to do, if the ledger is damaged."""
        self.ledger.database.check()

    def reopen_ledger(self) -> None:
        """The daemon may have created the ledger since it was opened, or someone replaced it."""
        self.ledger.database.close()
        self.ledger = Ledger(self.settings.cluster, create=not self.dry_run)
        self._runner.reconciler.ledger = self.ledger

    @cached_property
    def _runner(self) -> "PassRunner":
        # Imported here, so that commands that need only the ledger do not load boto3.
        from sqswatcher.reconcile.adapters import Adapters
        from sqswatcher.reconcile.pass_runner import WaitingPassRunner
        from sqswatcher.reconcile.reconciler import Reconciler

        reconciler = Reconciler(Adapters(self.settings), self.ledger, listener=lambda _: None)
        return WaitingPassRunner(reconciler, on_hook_error=lambda error: self.warn(str(error)))
