"""`nodectl jobs`, and `nodectl why JOB`."""

import re
from collections import Counter

from nodectl.commands.history import job_data
from nodectl.output import host_label
from nodectl.session import Session
from sqswatcher.api.jobs import explain_job, list_jobs
from sqswatcher.api.views import JobStatus

JOB_ID = re.compile(r"(\d+)([._+]\d+)?", re.ASCII)


def show(session: Session) -> None:
    listed, out = list_jobs(session.cluster), session.out
    out.data({"jobs": listed.jobs})
    counts = Counter[str]()
    for job in listed.jobs:
        counts[job.state] += job.tasks
    out.headline(", ".join(f"{n} {state}" for state, n in counts.items()) or "no jobs")
    if listed.jobs:
        rows = [[_name(job), job.owner, job.state, _hosts(job), job.reason] for job in listed.jobs]
        out.table(["JOB", "OWNER", "STATE", "HOSTS", "REASON"], rows, optional="OWNER")
    if listed.failure:
        raise listed.failure


def why(session: Session, job_id: str) -> None:
    explanation, out = explain_job(session.cluster, job_id), session.out
    out.data({"jobs": explanation.jobs, "evicted": list(map(job_data, explanation.evicted))})
    for job in explanation.jobs:
        where = f" on {_hosts(job)}" if job.hosts else ""
        out.line(f"Job {_name(job)} of {job.owner} is {job.state}{where}: {job.reason}")
    if explanation.why_inactive:
        out.line(f"Automatic actions are stopped: {explanation.why_inactive}", indent=2)
    for each in explanation.evicted:
        out.line(f"Earlier, on {host_label(each.host)}: {each.event.reason.text}")


def _name(job: JobStatus) -> str:
    return f"{job.id} ({job.tasks} tasks)" if job.tasks > 1 else job.id


def _hosts(job: JobStatus) -> str | None:
    more = f" +{len(job.hosts) - 1}" if job.hosts[1:] else ""
    return f"{host_label(job.hosts[0])}{more}" if job.hosts else None
