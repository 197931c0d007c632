"""Ledger pruning, backups and damage, and the other checks that need no cluster."""

import stat
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from sqswatcher.api.checks.head import head_checks
from sqswatcher.ledger import schema
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.ledger.maintenance import prune_history
from sqswatcher.model.node import Node, NodeState, UsageCategory
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason

YEAR = 365 * 86400


def save(ledger, *nodes):
    stored = ledger.state.load()
    ledger.state.save(stored, stored.with_nodes(nodes))


def node(n, state, since):
    return Node(
        n,
        state,
        since,
        Reason(ReasonCode.BUSY, "b"),
        f"i-{n}",
        host=f"ip-{n}",
        usage_category=UsageCategory.IDLE,
    )


def test_pruning_removes_old_records_and_keeps_live_and_recent_ones(ledger):
    then = ledger.now() - 2 * YEAR
    save(ledger, node(1, NodeState.GONE, then), node(2, NodeState.ACTIVE, then))
    with ledger.database.transaction() as connection:
        connection.execute(schema.events.update(), {"at": time.time() - 2 * YEAR})
    save(ledger, node(3, NodeState.GONE, ledger.now()))
    for machine in ("i-1", "i-2", "rack1"):
        ledger.remote_tasks.pin(machine, "key")

    prune_history(ledger.database, YEAR)

    assert ([n.id for n in ledger.state.gone()], list(ledger.state.load().nodes)) == ([3], [2])
    assert [event.node_id for event in ledger.history.events(None, None)] == [3]
    assert [ledger.remote_tasks.pin(m, "new") for m in ("i-1", "i-2", "rack1")] == [
        True,
        False,
        False,
    ]
    with ledger.database.transaction() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.activities)) == 2


def test_a_backup_is_complete_and_private_and_overwrites_nothing_by_default(
    ledger, settings, nodectl
):
    save(ledger, node(1, NodeState.ACTIVE, 0))
    path = settings.cluster.ledger
    copy = path.with_name("copy.db")

    nodectl("ledger", "backup", copy, "--dry-run")
    nodectl("ledger", "backup", copy)

    assert "exists" in nodectl("ledger", "backup", copy, expect=1).stderr
    assert "itself" in nodectl("ledger", "backup", path, "--force", expect=1).stderr
    assert "No such file" in nodectl("ledger", "backup", copy.parent / "a" / "b", expect=1).stderr
    assert {stat.S_IMODE(each.stat().st_mode) for each in path.parent.glob("*.db*")} == {0o600}
    restored = Ledger(settings.cluster.model_copy(update={"ledger": copy}), create=False)
    assert restored.state.load().nodes == ledger.state.load().nodes


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_ledger_is_refused_with_advice_and_left_unchanged(settings, nodectl, offset):
    Ledger(settings.cluster, create=True).database.close()
    path = settings.cluster.ledger
    damaged = path.read_bytes()[:offset].ljust(path.stat().st_size, b"x")
    path.write_bytes(damaged)

    assert "put a backup in its place" in nodectl("history", expect=1).stderr
    assert path.read_bytes() == damaged


def test_a_ledger_on_nfs_is_found(settings, monkeypatch):
    folder = str(settings.cluster.ledger.parent.resolve())
    mounts = {"/": "ext4", folder: "nfs4", f"{folder}/other": "ext4"}
    listed = [SimpleNamespace(mountpoint=point, fstype=kind) for point, kind in mounts.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: listed)
    (check,) = [each for each in head_checks(settings) if each.topic == "ledger"]

    assert [finding.code for finding in check.run()] == ["ledger_on_nfs"]


def test_the_shell_completes_commands_and_hosts(ledger, config):
    save(
        ledger, node(1, NodeState.ACTIVE, 0), replace(node(2, NodeState.ACTIVE, 0), host="rack.lab")
    )
    script = """eval "$(nodectl completion bash)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=(); _nodectl_completion $1; }
        try nodectl dr; echo "${COMPREPLY[@]}"; try nodectl drain r; echo "${COMPREPLY[@]}"
    """
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "NODECTL_CONFIG": config}

    result = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)

    assert result.stdout.split() == ["drain", "rack"], result.stderr
