"""What one run of `nodectl` works with."""

import getpass
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nodecore.errors import NodectlError
from nodecore.settings import load_settings
from nodecore.text import printable
from nodectl.output import Output
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.model.observation import Observation
from sqswatcher.rules.context import PassOptions
from sqswatcher.rules.decide import Plan

if TYPE_CHECKING:
    from sqswatcher.reconcile.reconciler import DeferredWork, Reconciler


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
        from sqswatcher.reconcile.adapters import Adapters
        from sqswatcher.reconcile.reconciler import Reconciler

        return Reconciler(Adapters(self.settings), self.ledger, listener=lambda _: None)

    def reopen_ledger(self) -> None:
        """For a long look: the daemon may since have created the ledger, or someone replaced it."""
        self.ledger.database.close()
        self.ledger = Ledger(self.settings.cluster, create=not self.dry_run)
        self.reconciler.ledger = self.ledger

    def run_deferred(self, deferred: "DeferredWork") -> None:
        """Do what the daemon would leave to its threads, and wait for it."""
        from sqswatcher.reconcile.lifecycle_hooks import LifecycleHookManager
        from sqswatcher.reconcile.remote_tasks import start_remote_tasks
        from sqswatcher.reconcile.terminations import send_terminations

        visits = start_remote_tasks(
            self.reconciler, deferred.remote_tasks, self.ledger.locks.request_pass
        )
        send_terminations(self.reconciler, deferred.terminations, interactive=True)
        try:
            LifecycleHookManager(self.reconciler.adapters).complete(deferred.hooks_to_complete)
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

    def preview(self, pass_options: PassOptions) -> tuple[Observation, Plan]:
        """What a pass would do now, were it not paused."""
        observer = self.reconciler.observer
        stored = self.ledger.state.load()
        observed = observer.observe(stored, pass_options)
        from sqswatcher.reconcile.dry_run import DryRun

        plan = DryRun(observer, observed, replace(stored, paused=None), pass_options).run()
        return observed, replace(plan, stored=replace(plan.stored, paused=stored.paused))
