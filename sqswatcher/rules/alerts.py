"""What needs a person, given a pass's verdicts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nodecore.durations import format_duration
from sqswatcher.rules.growth.demand import Outlook
from sqswatcher.rules.growth.pools import Pool, breaker_text
from sqswatcher.rules.node import State, Tone
from sqswatcher.rules.verdict import Case, Verdict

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
        silent = sum(node.silence is not None for node in nodes)
        text = (
            f"the scheduler cannot reach {silent} running nodes. That is too many to be"
            " their own fault, so none is terminated; check the network and the master"
        )
        yield Concern("mass_failure", text)
    for node in nodes:
        seconds = case.now - node.since
        expected = node.state not in _PASSING or node.reason.code in ("warm", "mass_failure")
        if node.reason.tone is Tone.ALERT:
            yield Concern(node.reason.code, node.reason.text, node.label)
        elif not expected and seconds > cluster.stuck_after:
            text = f"{node.state} for {format_duration(seconds)}: {node.reason.text}"
            yield Concern("stuck", text, node.label)


def pool_concerns(pools: Iterable[Pool], outlook: Outlook) -> Iterator[Concern]:
    """Each stands through the retries, so that it is raised only once."""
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
