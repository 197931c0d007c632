"""Host groups and cluster queues: reading them, and taking hosts out of them."""

import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from schedulers.model import SchedulerError
from schedulers.runner import CommandResult, CommandRunner, batches, quote

# ",[host=value]" within an attribute's value.
_OVERRIDE = re.compile(r",\s*\[([^=\]]+)=[^\]]*\]")


@dataclass(frozen=True)
class QconfObject:
    """A host group or a cluster queue, as qconf shows it."""

    kind: str
    """qconf's word for it: hostgroup or queue."""
    name: str
    attributes: Mapping[str, str]

    @cached_property
    def members(self) -> frozenset[str]:
        """Those that it names itself. Removing a nested group's host from its parent is a no-op."""
        return frozenset(re.findall(r"[^\s,]+", self.attributes["hostlist"]))

    @cached_property
    def overridden(self) -> frozenset[str]:
        return frozenset(_OVERRIDE.findall("\n".join(self.attributes.values())))

    def without(self, hosts: Collection[str]) -> str:
        """This queue's definition with no mention of the hosts, and all else as it was."""
        edited = {
            key: _OVERRIDE.sub(lambda match: "" if match[1] in hosts else match[0], value)
            for key, value in self.attributes.items()
        }
        members = re.findall(r"[^\s,]+", edited["hostlist"])
        edited["hostlist"] = " ".join(name for name in members if name not in hosts) or "NONE"
        return "".join(f"{key} {value}\n" for key, value in edited.items())


def read_layout(commands: CommandRunner) -> list[QconfObject]:
    # The queues come last in each call, so output that is cut short always shows in one of them.
    listed = commands.run("qconf", "-shgrpl", "-sql")
    if listed.status and not re.fullmatch(r"(no .* defined\s*)+", listed.stderr):
        raise SchedulerError(f"qconf exited {listed.status}: {quote(listed.lines)}")
    names = listed.stdout.split()
    groups = [name for name in names if name.startswith("@")]
    options = [word for group in groups for word in ("-shgrp", group)]
    if len(names) > len(groups):
        options += ["-sq", "*"]
    entries = parse_layout(commands.read("qconf", *options)) if options else []
    if {entry.name for entry in entries} != set(names):
        raise SchedulerError("qconf's list of groups and queues changed or was cut short")
    return entries


def parse_layout(text: str) -> list[QconfObject]:
    blocks: list[dict[str, str]] = []
    for line in re.sub(r"\s*\\\n\s*", " ", text).split("\n"):
        key, _, value = line.partition(" ")
        if key in ("group_name", "qname"):
            blocks.append({})
        if key and blocks:
            blocks[-1][key] = value.strip()
    # A queue written back without its last attributes would lose them.
    whole = all("hostlist" in b and ("group_name" in b or "h_vmem" in b) for b in blocks)
    if not whole or not text.endswith("\n"):
        raise SchedulerError("qconf's output is cut short")
    return [
        QconfObject("queue", block["qname"], block)
        if "qname" in block
        else QconfObject("hostgroup", block["group_name"], block)
        for block in blocks
    ]


def change_members(
    commands: CommandRunner, option: str, kind: str, name: str, hosts: Collection[str]
) -> Iterator[CommandResult]:
    """Add (-mattr) or remove (-dattr) hosts. -aattr would add nobody if one were there already."""
    for batch in batches(sorted(hosts)):
        # Spaces: given commas, qconf changes the first host only and reports success.
        yield commands.run("qconf", option, kind, "hostlist", " ".join(batch), name)


def leave(
    commands: CommandRunner, entry: QconfObject, hosts: Collection[str]
) -> Iterator[CommandResult]:
    named = entry.members.intersection(hosts)
    return change_members(commands, "-dattr", entry.kind, entry.name, named)


def scrub(
    commands: CommandRunner, queue: QconfObject, hosts: Collection[str]
) -> Iterator[CommandResult]:
    """Remove the hosts' overrides and direct entries from a queue."""
    named = (queue.members | queue.overridden).intersection(hosts)
    if len(named) == 1:
        yield commands.run("qconf", "-purge", "queue", "*", f"{queue.name}@{min(named)}")
    elif named:
        # -purge takes one host only. Rewriting the queue is the only batched form, at the price
        # of overwriting an edit that someone makes in the instant since it was read.
        try:
            with tempfile.NamedTemporaryFile(prefix="nodectl-queue-") as file:
                file.write(queue.without(named).encode(errors="surrogateescape"))
                file.flush()
                yield commands.run("qconf", "-Mq", file.name)
        except OSError as error:
            raise SchedulerError(f"cannot write a temporary file for qconf: {error}") from None
