"""`nodectl ledger backup`."""

from pathlib import Path

from nodectl.session import Session
from sqswatcher.api.backup import back_up_ledger


def backup(session: Session, target: Path, *, force: bool, dry_run: bool) -> None:
    back_up_ledger(session.cluster, target, force=force, dry_run=dry_run)
    session.out.data({"dry_run": dry_run, "backup": str(target)})
    session.out.headline(f"{'would copy' if dry_run else 'copied'} the ledger to {target}")
