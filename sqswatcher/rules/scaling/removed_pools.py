"""Follows a pool that is renamed in the settings, and one that is removed from them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nodecore.settings import Settings
from nodecore.text import plural
from sqswatcher.model.alerts import AlertCondition
from sqswatcher.model.ledger_state import LedgerState
from sqswatcher.model.observation import Observation
from sqswatcher.model.pool import PoolState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason

_REMOVED = Reason(ReasonCode.POOL_REMOVED, "the settings no longer name its group")


def removed_groups(stored: LedgerState, settings: Settings) -> set[str]:
    named = {pool.group for pool in settings.pools.values()}
    return {record.group for record in stored.pools.values() if record.group} - named


def follow_settings(observed: Observation, stored: LedgerState, settings: Settings) -> LedgerState:
    """A record belongs to its group. That of a removed group stays while we left a mark on it."""
    by_group = {record.group: record for record in stored.pools.values() if record.group}
    records = {}
    for name, pool in settings.pools.items():
        record = by_group.pop(pool.group, None) or stored.pools.get(name, PoolState())
        ours = record.group in ("", pool.group)
        records[name] = replace(record if ours else PoolState(), group=pool.group)
    for group, record in by_group.items():
        if group not in observed.removed_groups or any(_leftover_changes(record, observed)):
            records[f"of group {group}"] = replace(record, reason=_REMOVED)
    return replace(stored, pools=records)


def alerts(observed: Observation, records: Mapping[str, PoolState]) -> Iterator[AlertCondition]:
    """We undo neither mark: that could buy nodes, or let a scale-in end a running job."""
    for record in records.values():
        if marks := list(_leftover_changes(record, observed)):
            text = "it is in no pool, so nothing retires its nodes. Put it back, or "
            text += "; and ".join(marks)
            yield AlertCondition(ReasonCode.POOL_REMOVED, text, f"group {record.group}")


def _leftover_changes(record: PoolState, observed: Observation) -> Iterator[str]:
    group, option = (
        observed.removed_groups.get(record.group),
        f"--auto-scaling-group-name {record.group}",
    )
    if group and group.launch_suspended and record.suspended:
        yield (
            f"lift our suspension: aws autoscaling resume-processes {option}"
            " --scaling-processes Launch"
        )
    if group and group.protected:
        yield (
            f"lift the protection of {plural(len(group.protected), 'instance')}: aws autoscaling"
            f" set-instance-protection {option} --no-protected-from-scale-in"
            f" --instance-ids {' '.join(group.protected[:20])}"
        )
