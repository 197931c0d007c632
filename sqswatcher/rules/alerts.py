"""What needs a person, given a pass's verdicts."""

import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from nodecore.durations import format_duration
from sqswatcher.rules import silence
from sqswatcher.rules.growth.demand import Outlook
from sqswatcher.rules.growth.pools import Pool, breaker_text, plural
from sqswatcher.rules.node import Node, State, Tone
from sqswatcher.rules.verdict import Case, Verdict
from sqswatcher.rules.world import World

_PASSING = {State.DRAINING, State.TERMINATING, State.REAPING}


@dataclass(frozen=True)
class Concern:
    """The same code and subject are the same concern, however the text changes."""

    code: str
    text: str
    subject: str = ""
    """A host or a pool; none if it is about the whole cluster."""


def concerns(verdicts: Sequence[Verdict], case: Case) -> Iterator[Concern]:
    cluster = case.settings.cluster
    nodes = [verdict.node for verdict in verdicts]
    if any(node.reason.code == "mass_failure" for node in nodes):
        silent = sum(bool(node.silence and not node.termination) for node in nodes)
        text = (
            f"the scheduler cannot reach {silent} running nodes. Too many fell silent together for"
            " it to be their own fault, so none is terminated. Check the network and the master;"
            " for one that is really lost, run: nodectl drain --terminate --force HOST"
        )
        yield Concern("mass_failure", text)
    yield from _given_up_on(nodes, case)
    for node in nodes:
        seconds = case.now - node.since
        expected = node.state not in _PASSING or node.reason.code in ("warm", "mass_failure")
        if node.reason.tone is Tone.ALERT:
            yield Concern(node.reason.code, node.reason.text, node.label)
        elif not expected and seconds > cluster.stuck_after:
            text = f"{node.state} for {format_duration(seconds)}: {node.reason.text}"
            yield Concern("stuck", text, node.label)


def _given_up_on(nodes: Sequence[Node], case: Case) -> Iterator[Concern]:
    """After SlurmdTimeout, a node may stay down when the network is back, and run its old jobs."""
    command = case.world.traits.resume_command
    names = [
        host.name
        for node in nodes
        if command and node.silence and not node.termination and not node.detached
        if (host := case.host(node)) and not host.attached and not host.reachable
        if silence.watcher_answers(node, case)
    ]
    if names:
        text = (
            f"the scheduler has set {plural(len(names), 'node')} down for not responding, though"
            " their watchers report. Jobs that it has requeued may still run there. Once the"
            f" network is mended, run: {command.format(host=','.join(names))}"
        )
        yield Concern("down_but_running", text)


def pool_concerns(pools: Iterable[Pool], outlook: Outlook) -> Iterator[Concern]:
    """Each stands through the retries, so that it is raised only once."""
    if outlook.bug:
        text = f"nothing is launched, because of {describe_bug(outlook.bug)}"
        yield Concern("scaling_failed", text)
    for pool in pools:
        record, subject = pool.record, f"pool {pool.name}"
        if record.breaker:
            text = f"{breaker_text(record)}; see `nodectl why {record.last_failure}`, then `resume`"
            yield Concern("breaker_open", text, subject)
        if record.trouble:
            yield Concern("scaling_failed", record.trouble.cause, subject)
        wanted = pool.short or pool.name in outlook.blocked or outlook.launches.get(pool.name)
        if record.setback and wanted:
            yield Concern("launch_failed", record.setback.cause, subject)
        if wanted and pool.group.launch_suspended and not record.suspended:
            text = (
                "nodes are wanted, but someone has suspended its group's Launch process. Run: aws"
                f" autoscaling resume-processes --auto-scaling-group-name {pool.settings.group}"
                " --scaling-processes Launch"
            )
            yield Concern("launch_suspended", text, subject)


def unreadable_records(world: World) -> Iterator[Concern]:
    if found := world.unreadable:
        more = f" (and {len(found) - 1} more; `nodectl status` lists them)" if found[1:] else ""
        yield Concern("unreadable_record", f"{found[0]}{more}")


def describe_bug(error: Exception) -> str:
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    place = f"{PurePath(frame.f_code.co_filename).name}:{line}"
    return f"a bug in nodectl, which should be reported: {error!r:.200} at {place}"
