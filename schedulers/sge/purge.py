"""Removes every trace of hosts. `qconf -de` works only once nothing else refers to them."""

import re
from collections.abc import Collection, Iterator

from schedulers.model import ChangeResult, SchedulerError
from schedulers.runner import (
    CommandResult,
    CommandRunner,
    batches,
    error_for,
    quote,
    validated_hosts,
)
from schedulers.sge import qconf
from schedulers.sge.snapshot import read_listing, read_snapshot

# One call names each host four times.
DELETE_BATCH_BYTES = 60_000


def purge(commands: CommandRunner, hosts: Collection[str]) -> ChangeResult:
    names = set(validated_hosts(hosts))
    entries = qconf.read_layout(commands)
    replies: list[CommandResult] = []
    # Queues first: their text is fresh, and so least likely to overwrite someone's edit.
    for entry in reversed(entries):
        remove = qconf.scrub if entry.kind == "queue" else qconf.leave
        replies += remove(commands, entry, names)
    replies += _delete(commands, names)
    snapshot = read_snapshot(commands)
    if stuck := {name for name in names & snapshot.hosts.keys() if snapshot.hosts[name].empty}:
        replies += _clear_empty_orphans(commands, stuck)
        replies += _delete(commands, stuck)
        snapshot = read_snapshot(commands)
    left = names & (snapshot.hosts.keys() | _mentions(commands, entries))
    return ChangeResult(snapshot, {name: error_for(replies, name) for name in left})


def _delete(commands: CommandRunner, hosts: Collection[str]) -> Iterator[CommandResult]:
    for batch in batches(sorted(hosts), DELETE_BATCH_BYTES):
        names = ",".join(batch)
        # The admin list before the host itself: an execd on an admin host can recreate it.
        yield commands.run("qconf", "-dconf", names, "-dh", names, "-ds", names, "-de", names)


def _clear_empty_orphans(commands: CommandRunner, hosts: Collection[str]) -> list[CommandResult]:
    """An orphaned queue instance can outlive its last job, and then blocks deletion for ever.

    `qconf -cq` drops any job in it, hence the fresh listing. `qmod -rq` would serve too, but
    crashes qmaster if the orphan does hold a rerunnable job: it is never used here.
    """
    orphans = [
        f"{instance.queue}@{instance.host}"
        for instance in read_listing(commands).queues
        if instance.host in hosts and "o" in instance.state and not instance.jobs
    ]
    return [commands.run("qconf", "-cq", ",".join(batch)) for batch in batches(orphans)]


def _mentions(commands: CommandRunner, entries: list[qconf.QconfObject]) -> set[str]:
    """Every word in the host lists, groups and queues."""
    options = ["-sconfl", "-ss", "-sh"]
    for entry in entries:
        options += ["-sq" if entry.kind == "queue" else "-shgrp", entry.name]
    reply = commands.run("qconf", *options)
    # An empty list is reported as an error, and the other lists are still shown.
    if not re.fullmatch(r"(no .* defined\s*)*", reply.stderr) or not reply.stdout:
        raise SchedulerError(f"qconf exited {reply.status}: {quote(reply.lines)}")
    now = qconf.parse_layout(reply.stdout)
    if len(now) != len(entries):
        raise SchedulerError("qconf's output is cut short")
    lists = re.split(r"(?m)^(?:group_name|qname) ", reply.stdout)[0].split()
    return set(lists).union(*(entry.members | entry.overridden for entry in now))
