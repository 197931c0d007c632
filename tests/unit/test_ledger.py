import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import fields, replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from nodecore.errors import SettingsError
from sqswatcher.ledger import schema
from sqswatcher.ledger.database import LedgerError
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.rules import node as values
from sqswatcher.rules.node import Node, Reason, State, Step, Tone

TROUBLE = values.Trouble(Step.FENCE, "denied", 2, 9.5)
FULL = Node(
    *(1, State.TERMINATING, 5.0, Reason("code", "text", Tone.ALERT)),
    *("i-1", "compute", "host", "10.0.0.1", 1.0, True, 2.0, 3.0, ("all.q",), 4.0, ("b.q",)),
    placement={"hostgroup": ["@allhosts"]},
    detached=True,
    order=values.Order(values.Cause.OPERATOR, terminate=True, evict_at=7.0),
    notice=values.Order(values.Cause.SPOT, terminate=False, doubt="who sent it?"),
    dismissed=(values.Cause.REBALANCE,),
    hooked_at=7.5,
    silence=values.Silence(7.6, widespread=True),
    boot_id="boot",
    reboot=values.Reboot(7.7, 7.8),
    tallied=True,
    activity=values.Activity.DRAINING,
    hold=values.Hold("why", 8.0),
    trouble=TROUBLE,
    refusal=TROUBLE,
    termination=values.Termination(6.0, decrement=True, accepted=True),
    ending=values.Ending.STOPPED,
)


def save(ledger, node):
    books = ledger.books.load()
    return ledger.books.save(books, books.with_nodes([node]))


def edit(ledger, statement):
    with closing(sqlite3.connect(ledger.database.path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_the_migrations_build_the_schema_that_the_code_uses(ledger):
    with ledger.database.transaction() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
    assert edit(ledger, "PRAGMA journal_mode") == [("wal",)]
    assert ledger.database.path.stat().st_mode & 0o077 == 0


def test_every_field_of_a_node_survives_a_restart(ledger, settings):
    assert all(getattr(FULL, field.name) != field.default for field in fields(Node))
    save(ledger, FULL)

    assert Ledger(settings.cluster, create=True).books.load().nodes == {1: FULL}


def test_changes_become_events_but_ticks_do_not(ledger):
    node = Node(1, State.ACTIVE, 0, Reason("joined", "joined"))
    reasons = [Reason("idle", f"{n}s", Tone.ROUTINE) for n in range(2)]
    reasons += [Reason("logged_in", f"{n}") for n in range(2)]
    for each in [node, *(replace(node, reason=reason) for reason in reasons)]:
        save(ledger, each)

    assert [event.reason.code for event in ledger.history.events(None, None)] == [
        "joined",
        "logged_in",
    ]


def test_concurrent_read_then_write_transactions_lose_no_update(ledger, settings):
    def count_to_fifty(_):
        database = Ledger(settings.cluster, create=True).database
        for _ in range(50):
            with database.transaction() as connection:
                seen = connection.execute(schema.cluster.select()).one().next_node_id
                connection.execute(schema.cluster.update(), {"next_node_id": seen + 1})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_to_fifty, range(3)))

    assert ledger.books.load().next_id == 151


def test_the_steady_clock_never_runs_backwards_across_a_reboot(ledger, settings):
    future = ledger.now() + 3600
    edit(ledger, f"UPDATE cluster SET boot_id = 'earlier', observed_at = {future}")

    assert Ledger(settings.cluster, create=True).now() >= future


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "from a newer nodectl"),
        ("DROP TABLE alembic_version", "not a nodectl ledger"),
        ("UPDATE cluster SET region = 'eu-west-1'", "demo in eu-west-1, but .* demo in us-west-2"),
    ],
)
def test_a_ledger_that_is_not_ours_to_use_is_refused(ledger, settings, statement, message):
    edit(ledger, statement)

    with pytest.raises(SettingsError, match=message):
        Ledger(settings.cluster, create=True)


def test_a_damaged_file_is_named_and_left_as_it_is(settings):
    settings.cluster.ledger.write_text("not a database, but somebody's notes" * 10)

    with pytest.raises(LedgerError, match=r"ledger\.db is damaged \(file is not a database"):
        Ledger(settings.cluster, create=True)
    assert settings.cluster.ledger.read_text().startswith("not a database")


def test_a_ledger_deleted_under_a_running_daemon_is_noticed(ledger):
    ledger.database.path.unlink()

    with pytest.raises(SettingsError, match="deleted or replaced"):
        ledger.database.require_same_file()
