"""`nodectl history`."""

from collections.abc import Sequence
from typing import Any

from nodectl.output import Output, brief_time, host_label, timestamp
from nodectl.session import Session
from sqswatcher.api.history import list_events, list_evicted_jobs
from sqswatcher.model.events import Event, EvictedJob


def events(session: Session, host: str | None, limit: int | None) -> None:
    found = list_events(session.cluster, host, limit)
    session.out.data({"events": list(map(event_data, found))})
    if found:
        print_events(session.out, found)
    else:
        session.out.headline("no events have been recorded")


def jobs(session: Session, host: str | None, limit: int | None) -> None:
    found = list_evicted_jobs(session.cluster, host, limit)
    session.out.data({"jobs": list(map(job_data, found))})
    rows = [
        [brief_time(j.at), j.job, j.owner, host_label(j.host), j.outcome, _cause_and_note(j)]
        for j in found
    ]
    if rows:
        session.out.table(
            ["TIME", "JOB", "OWNER", "HOST", "OUTCOME", "CAUSE"], rows, optional="HOST"
        )
    else:
        session.out.headline("no job has been requeued or deleted")


def job_data(job: EvictedJob) -> dict[str, Any]:
    return {
        "time": timestamp(job.at),
        "job": job.job,
        "owner": job.owner,
        "host": job.host,
        "instance_id": job.instance_id,
        "fate": job.outcome,
        "cause": job.cause,
        "note": job.note,
    }


def event_data(event: Event) -> dict[str, Any]:
    return {
        "time": timestamp(event.at),
        "host": event.host,
        "instance_id": event.instance_id,
        "state": event.state,
        "reason": event.reason.text,
        "reason_code": event.reason.code,
    }


def print_events(out: Output, events: Sequence[Event]) -> None:
    rows = [
        [brief_time(e.at), host_label(e.host), e.instance_id, e.state, e.reason.text]
        for e in events
    ]
    out.table(["TIME", "HOST", "INSTANCE", "STATE", "EVENT"], rows, optional="INSTANCE")


def _cause_and_note(job: EvictedJob) -> str:
    return f"{job.cause} ({job.note})" if job.note else job.cause
