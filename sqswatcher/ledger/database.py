"""Opens the ledger's file: transactions, migrations, the cluster's stamp and the steady clock."""

import contextlib
import os
import re
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, create_engine, event, inspect, select, text
from sqlalchemy.exc import DBAPIError, MultipleResultsFound, NoResultFound
from sqlalchemy.pool import StaticPool

from nodecore.boot import boot_id
from nodecore.errors import NodectlError, SettingsError
from nodecore.settings import ClusterSettings
from sqswatcher.ledger import codec, schema
from sqswatcher.model.drain import DrainCause
from sqswatcher.model.node import LIVE_STATES

BUSY_SECONDS = 15
RESTORED = "because the ledger was restored from a backup"

# What SQLite says of damage that it does not report as such.
_ERRORS_OF_DAMAGE = (
    codec.DamagedValueError,
    NoResultFound,
    MultipleResultsFound,
    UnicodeDecodeError,
)
_SIGNS_OF_DAMAGE = ("Could not decode", "no such ", "unsupported file format", "has no column")


class LedgerError(NodectlError):
    """The ledger cannot be read or written. What cannot be recorded is not done."""


def damaged(path: Path, cause: object) -> LedgerError:
    return LedgerError(
        f"the ledger {path} is damaged ({cause}). Stop sqswatcher, move the file aside with its"
        " -wal and -shm, and put a backup in its place; with none, a new ledger adopts the nodes"
    )


class Database:
    def __init__(self, cluster: ClusterSettings, *, create: bool) -> None:
        """Without `create`, a missing ledger is stood in for by an empty one in memory."""
        self.path = cluster.ledger
        self._turn = threading.Lock()
        self._inode = self._prepare_file(create)
        self._engine = create_engine("sqlite://", creator=self._connect, poolclass=StaticPool)
        # With a plain BEGIN, two processes that read and then write lose an update, or fail.
        event.listen(self._engine, "begin", lambda link: link.exec_driver_sql("BEGIN IMMEDIATE"))
        with self.transaction() as connection:
            new = self._upgrade(connection)
            self._clock_offset = self._stamp(connection, cluster, new=new)
            in_use = connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "delete"
            if not in_use:
                _pause_if_orders_destroy(connection)
        if not in_use:
            # Last, so that a crash cannot lose the sign that this is a copy.
            with self._errors(), contextlib.closing(self._engine.raw_connection()) as link:
                link.execute("PRAGMA journal_mode = WAL")

    def now(self) -> float:
        """Steady seconds, the same in every process and unmoved by steps of the wall clock."""
        return time.monotonic() + self._clock_offset

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self._errors(), self._turn, self._engine.begin() as connection:
            yield connection

    def require_same_file(self) -> None:
        """A daemon writing to a deleted file would look healthy, and share nothing with nodectl."""
        if self._prepare_file(create=False) != self._inode:
            raise SettingsError(f"the ledger {self.path} was deleted or replaced; start again")

    def check(self) -> None:
        """Read every page. Damage can otherwise lie unnoticed in the history."""
        with self.transaction() as connection:
            decision = connection.exec_driver_sql("PRAGMA quick_check").scalar()
        if decision != "ok":
            raise damaged(self.path, decision)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except _ERRORS_OF_DAMAGE as error:
            raise damaged(self.path, error) from error
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            name = getattr(cause, "sqlite_errorname", "")
            signs = [sign for sign in _SIGNS_OF_DAMAGE if sign in str(cause)]
            if signs or name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise damaged(self.path, cause) from error
            raise LedgerError(f"cannot use the ledger {self.path}: {cause}") from error

    def _prepare_file(self, create: bool) -> int | None:
        try:
            if create and not self.path.exists():
                with self._errors():
                    _create(self.path.resolve())
            if not self.path.exists():
                return None
            status = self.path.stat()
        except OSError as error:
            raise LedgerError(f"cannot open the ledger {self.path}: {error.strerror}") from None
        if status.st_size == 0:  # SQLite would take it for a new database, and discard its -wal
            raise damaged(self.path, "the file is empty")
        return status.st_ino

    def _connect(self) -> sqlite3.Connection:
        target = ":memory:" if self._inode is None else self.path
        link = sqlite3.connect(target, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        link.execute("PRAGMA synchronous = FULL")
        return link

    def _upgrade(self, connection: Connection) -> bool:
        """Says whether the ledger is new."""
        tables = inspect(connection).get_table_names()
        if self._inode is None:
            schema.metadata.create_all(connection)
        elif tables and "alembic_version" not in tables:
            raise SettingsError(f"{self.path} is a database, but not a nodectl ledger")
        elif not tables or _revision(connection) < schema.REVISION:
            migrate(connection)
        elif _revision(connection) > schema.REVISION:
            raise SettingsError(
                f"the ledger {self.path} is from a newer nodectl (format {_revision(connection)},"
                f" not {schema.REVISION}); upgrade this one, or restore a backup from before"
            )
        return not tables

    def _stamp(self, connection: Connection, cluster: ClusterSettings, *, new: bool) -> float:
        """Claim the ledger or check its claim. Returns the steady clock's offset."""
        row = None if new else connection.execute(schema.cluster.select()).one()
        if row and (row.name, row.region) != (cluster.name, cluster.region):
            raise SettingsError(
                f"the ledger {self.path} belongs to cluster {row.name} in {row.region},"
                f" but the settings are for cluster {cluster.name} in {cluster.region}"
            )
        latest = (row and row.observed_at) or 0
        if row and row.boot_id == boot_id() and time.monotonic() + row.clock_offset >= latest:
            return float(row.clock_offset)
        # The monotonic clock starts again with the machine: tie it to the wall clock once a boot.
        offset = max(time.time(), latest) - time.monotonic()
        anchor = {"boot_id": boot_id(), "clock_offset": offset}
        if row:
            connection.execute(schema.cluster.update(), anchor)
        else:
            claim = {"name": cluster.name, "region": cluster.region, "created_at": time.time()}
            connection.execute(schema.cluster.insert(), {**claim, **anchor, "next_node_id": 1})
        return offset


def migrate(connection: Connection) -> None:
    # Imported here because it is slow to load, and seldom needed.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    location = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", location.replace("%", "%%"))
    command.upgrade(config, "head")


def _revision(connection: Connection) -> str:
    revision = str(connection.scalar(text("SELECT version_num FROM alembic_version")))
    if not re.fullmatch("(?!0000)[0-9]{4}", revision):
        raise codec.DamagedValueError(f"its format is given as {revision!r:.20}")
    return revision


def _create(path: Path) -> None:
    """The file appears with its header written, so that an empty one is always a sign of damage."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(prefix=f".{path.name}.", dir=path.parent) as draft:
        with contextlib.closing(sqlite3.connect(draft.name)) as link:
            link.execute("PRAGMA journal_mode = WAL")
        with contextlib.suppress(FileExistsError):  # another process was quicker
            os.link(draft.name, path)


def _pause_if_orders_destroy(connection: Connection) -> None:
    """For a copy that `ledger backup` did not mark: a dump, or a backup in format 0001."""
    orders = connection.scalars(
        select(schema.nodes.c.order).where(schema.nodes.c.state.in_(LIVE_STATES))
    )
    if any(
        order and order.cause is DrainCause.OPERATOR and order.destructive for order in orders.all()
    ):
        connection.execute(schema.cluster.update(), {"paused": RESTORED, "restored": True})
