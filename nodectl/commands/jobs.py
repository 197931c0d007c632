"""`nodectl jobs`, and `nodectl why JOB`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from nodecore.errors import NodectlError
from nodectl.commands.history import job_data
from nodectl.output import brief
from nodectl.session import Session
from nodectl.survey import Survey
from schedulers.backlog import HELD
from sqswatcher.rules.node import Reason
from sqswatcher.rules.presence import COMPLETING, PHANTOM, RUNNING, UNCONFIRMED, presence
from sqswatcher.rules.world import World

JOB_ID = re.compile(r"(\d+)([._+]\d+)?", re.ASCII)
WAITING = "waiting"
_WORST_FIRST = (PHANTOM, UNCONFIRMED, COMPLETING, RUNNING, WAITING)


@dataclass(frozen=True)
class Row:
    id: str
    owner: str
    state: str
    tasks: int
    hosts: list[str]
    reason: str
    reason_code: str


def show(session: Session) -> None:
    survey, out = Survey.take(session), session.out
    rows = sorted(_rows(survey), key=lambda row: _WORST_FIRST.index(row.state))
    out.data({"jobs": list(map(asdict, rows))})
    counts = Counter[str]()
    for row in rows:
        counts[row.state] += row.tasks
    out.headline(", ".join(f"{n} {state}" for state, n in counts.items()) or "no jobs")
    if rows:
        cells = [[_name(r), r.owner, r.state, _hosts(r), r.reason] for r in rows]
        out.table(["JOB", "OWNER", "STATE", "HOSTS", "REASON"], cells, spare="OWNER")
    _require_backlog(survey)


def why(session: Session, job: str) -> None:
    survey, out = Survey.take(session), session.out
    rows, array = list(_rows(survey)), _number(job)
    # A task that has yet to start is listed only as part of its array.
    chosen = [row for row in rows if job in (row.id, _number(row.id))]
    chosen = chosen or [row for row in rows if row.id == array and row.state == WAITING]
    departed = [j for j in session.ledger.history.departed(None) if job in (j.job, _number(j.job))]
    if not chosen and not departed:
        _require_backlog(survey)
        raise NodectlError(f"no job {job} is waiting or running, and nodectl has not evicted it")
    out.data({"jobs": list(map(asdict, chosen)), "evicted": list(map(job_data, departed))})
    for row in chosen:
        where = f" on {_hosts(row)}" if row.hosts else ""
        out.line(f"Job {_name(row)} of {row.owner} is {row.state}{where}: {row.reason}")
    if survey.standstill and any(row.state in (WAITING, PHANTOM) for row in chosen):
        out.line(f"Nothing happens unattended: {survey.standstill}", indent=2)
    for each in departed:
        out.line(f"Earlier, on {brief(each.host)}: {each.event.reason.text}")


def _rows(survey: Survey) -> Iterator[Row]:
    if survey.world is None:
        raise survey.failure or NodectlError("the scheduler cannot be read")
    yield from _started(survey, survey.world)
    ours = {_number(job): (job, why) for job, why in survey.held_jobs.items()}
    for request, explained in survey.outlook.explain():
        reason = explained
        if reason.code == HELD.code and request.id in ours:
            job, why = ours[request.id]
            command = f"{survey.world.traits.release_command} {job}"
            reason = Reason("requeue_held", f"nodectl holds it: {why}. To overrule: {command}")
        yield Row(request.id, request.owner, WAITING, request.tasks, [], reason.text, reason.code)


def _started(survey: Survey, world: World) -> Iterator[Row]:
    named, places = defaultdict(list), defaultdict(list)
    for node in survey.books.nodes.values():
        named[node.host].append(node)
    for name, host in sorted(world.scheduler.hosts.items()):
        for job in host.jobs:
            places[job.id, job.owner].append((name, presence(job, host, named[name], world)))
    for (job_id, owner), found in places.items():
        name, worst = min(found, key=lambda each: _WORST_FIRST.index(each[1].code))
        text = f"{brief(name)}: {worst.text}" if found[1:] and worst.code != RUNNING else worst.text
        yield Row(job_id, owner, worst.code, 1, [name for name, _ in found], text, worst.code)


def _require_backlog(survey: Survey) -> None:
    if survey.world and survey.world.backlog is None:
        raise NodectlError("the waiting jobs cannot be read")


def _number(job: str) -> str:
    return re.split(r"[._+]", job)[0]


def _name(row: Row) -> str:
    return f"{row.id} ({row.tasks} tasks)" if row.tasks > 1 else row.id


def _hosts(row: Row) -> str | None:
    more = f" +{len(row.hosts) - 1}" if row.hosts[1:] else ""
    return f"{brief(row.hosts[0])}{more}" if row.hosts else None
