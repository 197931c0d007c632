"""Follows a pool that is renamed in the settings, and one that is removed from them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nodecore.settings import Settings
from sqswatcher.rules.alerts import Concern
from sqswatcher.rules.growth.pools import plural
from sqswatcher.rules.growth.records import PoolRecord
from sqswatcher.rules.node import Reason
from sqswatcher.rules.world import Books, World

_REMOVED = Reason("pool_removed", "the settings no longer name its group")


def removed_groups(books: Books, settings: Settings) -> set[str]:
    named = {pool.group for pool in settings.pools.values()}
    return {record.group for record in books.pools.values() if record.group} - named


def follow_settings(world: World, books: Books, settings: Settings) -> Books:
    """A record belongs to its group. That of a removed group stays while we left a mark on it."""
    by_group = {record.group: record for record in books.pools.values() if record.group}
    records = {}
    for name, pool in settings.pools.items():
        record = by_group.pop(pool.group, None) or books.pools.get(name, PoolRecord())
        ours = record.group in ("", pool.group)
        records[name] = replace(record if ours else PoolRecord(), group=pool.group)
    for group, record in by_group.items():
        if group not in world.removed_groups or any(_marks(record, world)):
            records[f"of group {group}"] = replace(record, reason=_REMOVED)
    return replace(books, pools=records)


def concerns(world: World, records: Mapping[str, PoolRecord]) -> Iterator[Concern]:
    """We undo neither mark: that could buy nodes, or let a scale-in end a running job."""
    for record in records.values():
        if marks := list(_marks(record, world)):
            text = "it is in no pool, so nothing retires its nodes. Put it back, or "
            text += "; and ".join(marks)
            yield Concern("pool_removed", text, f"group {record.group}")


def _marks(record: PoolRecord, world: World) -> Iterator[str]:
    group, option = (
        world.removed_groups.get(record.group),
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
