"""Keeps the ledger from growing for ever, and copies it."""

import contextlib
import os
import sqlite3
import tempfile
import time
from pathlib import Path

from sqlalchemy import select

from sqswatcher.ledger import schema
from sqswatcher.ledger.database import BUSY_SECONDS, RESTORED, Database, LedgerError, damaged
from sqswatcher.ledger.inbox import open_inbox
from sqswatcher.model.node import NodeState

# The rules must remember a terminated instance for hours, whatever the setting says.
LEAST_KEPT_SECONDS = 86400


def prune_history(database: Database, keep_seconds: float) -> None:
    """A node's record stays whole until it has been gone for `keep_seconds`, but for old events."""
    with open_inbox(database) as inbox:
        inbox.prune()
    keep_seconds = max(keep_seconds, LEAST_KEPT_SECONDS)
    nodes, events, departures = schema.nodes, schema.events, schema.departures
    expired = (nodes.c.state == NodeState.GONE) & (nodes.c.since < database.now() - keep_seconds)
    expired_ids = select(nodes.c.id).where(expired)
    machines = select(nodes.c.instance_id).where(nodes.c.instance_id.is_not(None), ~expired)
    with database.transaction() as connection:
        # By the steady clock too, so that a wall clock which has jumped ahead erases nothing.
        cutoff = min(time.time(), database.now()) - keep_seconds
        for table, stale in [
            (events, events.c.at < cutoff),
            (departures, departures.c.confirmed & (departures.c.at < cutoff)),
            (schema.set_aside, schema.set_aside.c.at < cutoff),
            (schema.gaps, schema.gaps.c.ended_at < cutoff),
            (schema.activities, schema.activities.c.node_id.in_(expired_ids)),
            (schema.visits, schema.visits.c.node_id.in_(expired_ids)),
            (
                schema.host_keys,
                schema.host_keys.c.machine.in_(select(nodes.c.instance_id).where(expired))
                & schema.host_keys.c.machine.not_in(machines),
            ),
            (nodes, expired),
        ]:
            connection.execute(table.delete().where(stale))


def back_up(ledger: Path, target: Path) -> None:
    """Safe while the daemon runs. The copy appears whole and checked, or not at all.

    It is marked as paused, since its orders may have been withdrawn by the time it is restored.
    """
    partial = None
    try:
        descriptor, partial = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        os.close(descriptor)
        with (
            contextlib.closing(sqlite3.connect(ledger, BUSY_SECONDS)) as source,
            contextlib.closing(sqlite3.connect(partial)) as copy,
        ):
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            with copy:
                copy.execute("UPDATE cluster SET paused = ?, restored = 1", [RESTORED])
            decision = copy.execute("PRAGMA integrity_check").fetchone()[0]
        if decision != "ok":
            raise damaged(ledger, decision)
        Path(partial).replace(target)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LedgerError(f"cannot copy the ledger to {target}: {cause}") from None
    finally:
        if partial:
            Path(partial).unlink(missing_ok=True)
