"""Backs up the ledger. This is safe while sqswatcher is running."""

import os
from pathlib import Path

from nodecore.errors import NodectlError
from sqswatcher.api.cluster import Cluster
from sqswatcher.ledger.maintenance import back_up


def back_up_ledger(cluster: Cluster, target: Path, *, force: bool, dry_run: bool) -> None:
    ledger = cluster.settings.cluster.ledger
    if not ledger.exists():
        raise NodectlError(f"there is no ledger at {ledger}")
    ledger_files = {Path(f"{ledger.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")}
    if Path(os.path.realpath(target)) in ledger_files:
        raise NodectlError(f"{target} is the ledger itself; choose another file for the backup")
    if os.path.lexists(target) and not force:
        raise NodectlError(f"{target} exists; give --force to replace it")
    if not dry_run:
        back_up(ledger, target)
