"""`nodectl jobs`, and `nodectl why JOB`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from nodecore.errors import NodectlError
from nodectl.commands.history import job_data
from nodectl.output import host_label
from nodectl.session import Session
from nodectl.survey import StatusView
from schedulers.pending import HELD
from sqswatcher.model.observation import Observation
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.lifecycle.phantom_jobs import (
    classify_job,
)

JOB_ID = re.compile(r"(\d+)([._+]\d+)?", re.ASCII)
WAITING = "waiting"
_WORST_FIRST = (
    ReasonCode.PHANTOM,
    ReasonCode.UNCONFIRMED,
    ReasonCode.COMPLETING,
    ReasonCode.RUNNING,
    WAITING,
)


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
    view, out = StatusView.take(session), session.out
    rows = sorted(_rows(view), key=lambda row: _WORST_FIRST.index(row.state))
    out.data({"jobs": list(map(asdict, rows))})
    counts = Counter[str]()
    for row in rows:
        counts[row.state] += row.tasks
    out.headline(", ".join(f"{n} {state}" for state, n in counts.items()) or "no jobs")
    if rows:
        cells = [[_name(r), r.owner, r.state, _hosts(r), r.reason] for r in rows]
        out.table(["JOB", "OWNER", "STATE", "HOSTS", "REASON"], cells, spare="OWNER")
    _require_backlog(view)


def why(session: Session, job: str) -> None:
    view, out = StatusView.take(session), session.out
    rows, array = list(_rows(view)), _number(job)
    # A task that has yet to start is listed only as part of its array.
    chosen = [row for row in rows if job in (row.id, _number(row.id))]
    chosen = chosen or [row for row in rows if row.id == array and row.state == WAITING]
    evicted = [
        j for j in session.ledger.history.evicted_jobs(None) if job in (j.job, _number(j.job))
    ]
    if not chosen and not evicted:
        _require_backlog(view)
        raise NodectlError(f"no job {job} is waiting or running, and nodectl has not evicted it")
    out.data({"jobs": list(map(asdict, chosen)), "evicted": list(map(job_data, evicted))})
    for row in chosen:
        where = f" on {_hosts(row)}" if row.hosts else ""
        out.line(f"Job {_name(row)} of {row.owner} is {row.state}{where}: {row.reason}")
    if view.why_nothing_happens and any(
        row.state in (WAITING, ReasonCode.PHANTOM) for row in chosen
    ):
        out.line(f"Nothing happens unattended: {view.why_nothing_happens}", indent=2)
    for each in evicted:
        out.line(f"Earlier, on {host_label(each.host)}: {each.event.reason.text}")


def _rows(view: StatusView) -> Iterator[Row]:
    if view.observed is None:
        raise view.failure or NodectlError("the scheduler cannot be read")
    yield from _started(view, view.observed)
    ours = {_number(job): (job, why) for job, why in view.held_jobs.items()}
    for request, explained in view.scaling_plan.explain():
        reason = explained
        if reason.code == HELD.code and request.id in ours:
            job, why = ours[request.id]
            command = f"{view.observed.capabilities.release_command} {job}"
            reason = Reason(
                ReasonCode.REQUEUE_HELD, f"nodectl holds it: {why}. To overrule: {command}"
            )
        yield Row(request.id, request.owner, WAITING, request.tasks, [], reason.text, reason.code)


def _started(view: StatusView, observed: Observation) -> Iterator[Row]:
    named, places = defaultdict(list), defaultdict(list)
    for node in view.stored.nodes.values():
        named[node.host].append(node)
    for name, host in sorted(observed.scheduler.hosts.items()):
        for job in host.jobs:
            places[job.id, job.owner].append((name, classify_job(job, host, named[name], observed)))
    for (job_id, owner), found in places.items():
        name, worst = min(found, key=lambda each: _WORST_FIRST.index(each[1].code))
        text = (
            f"{host_label(name)}: {worst.text}"
            if found[1:] and worst.code != ReasonCode.RUNNING
            else worst.text
        )
        yield Row(job_id, owner, worst.code, 1, [name for name, _ in found], text, worst.code)


def _require_backlog(view: StatusView) -> None:
    if view.observed and view.observed.pending_jobs is None:
        raise NodectlError("the waiting jobs cannot be read")


def _number(job: str) -> str:
    return re.split(r"[._+]", job)[0]


def _name(row: Row) -> str:
    return f"{row.id} ({row.tasks} tasks)" if row.tasks > 1 else row.id


def _hosts(row: Row) -> str | None:
    more = f" +{len(row.hosts) - 1}" if row.hosts[1:] else ""
    return f"{host_label(row.hosts[0])}{more}" if row.hosts else None
