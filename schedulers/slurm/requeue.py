"""Learns what became of evicted jobs, and repairs what a requeue leaves behind."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from schedulers.model import JobEviction, JobOutcome
from schedulers.runner import validated_hosts
from schedulers.slurm.client import SlurmClient
from schedulers.slurm.parsing import ENDED, WAITING, JobRecord

# A node that has just killed a job's old run refuses the new one if it starts within the same
# second ("Job credential revoked"), and the job then fails for good.
RESTART_DELAY_SECONDS = 3

# The ledger stores the keys on the right.
_STORED_KEYS = {
    "restarts": "restarts",
    "release": "release",
    "unpin": "unpin",
    "on_live_nodes": "on_live_nodes",
}


@dataclass(frozen=True)
class PreEvictionState:
    """What was true of a job before its eviction. It is kept in the ledger."""

    restarts: int
    release: bool
    """Slurm holds a suspended job when it requeues it, and nobody else had held this one."""
    unpin: bool
    on_live_nodes: bool

    def encode(self) -> str:
        return json.dumps({key: getattr(self, field) for field, key in _STORED_KEYS.items()})

    @staticmethod
    def of(job_eviction: JobEviction) -> "PreEvictionState":
        stored = json.loads(job_eviction.state_before)
        return PreEvictionState(**{field: stored[key] for field, key in _STORED_KEYS.items()})


@dataclass(frozen=True)
class RequeueFixes:
    release: bool
    unpin: frozenset[str]
    start_in: int | None

    @property
    def needed(self) -> bool:
        return self.release or bool(self.unpin) or self.start_in is not None


def confirm_evictions(
    client: SlurmClient, announced: Sequence[JobEviction], *, fast_requeue: bool
) -> list[JobEviction]:
    by_job = defaultdict(list)
    for job_eviction in announced:
        by_job[job_eviction.job.id].append(job_eviction)
    jobs = client.recent().listing.jobs

    def repairs(job: JobRecord) -> RequeueFixes:
        return _repairs(job, by_job[job.id], fast_requeue=fast_requeue)

    waiting = {i for i in by_job if i in jobs and jobs[i].state in WAITING}
    if due := {jobs[i]: needs for i in waiting if (needs := repairs(jobs[i])).needed}:
        _repair(client, due)
        jobs = client.read_jobs().listing.jobs
    settled = []
    for job_eviction in announced:
        job = jobs.get(job_eviction.job.id)
        if job is None:
            settled.append(job_eviction)  # Slurm has forgotten it, so our forecast is all there is
        elif job.state not in WAITING:
            settled += _outcome(job_eviction, job)
        elif job.id in waiting:
            note = _what_keeps(job, repairs(job))
            settled.append(replace(job_eviction, fate=JobOutcome.REQUEUED, note=note))
    return settled


def _repairs(
    job: JobRecord, job_evictions: Sequence[JobEviction], *, fast_requeue: bool
) -> RequeueFixes:
    ours_to_release = (
        any(PreEvictionState.of(d).release for d in job_evictions) and job.reason != "JobHeldUser"
    )
    release = job.unprioritised and ours_to_release
    delayed = job.eligible_at is not None and job.eligible_at > time.time() + RESTART_DELAY_SECONDS
    # Slurm makes a requeued job wait two minutes, for its old credentials to expire.
    hasten = fast_requeue and (release or (delayed and not job.unprioritised))
    delay = (
        RESTART_DELAY_SECONDS
        if any(PreEvictionState.of(d).on_live_nodes for d in job_evictions)
        else 0
    )
    return RequeueFixes(
        release,
        # A job that asks for a deleted node never runs, and fails when slurmctld restarts.
        unpin=job.pinned_to & {d.host for d in job_evictions if PreEvictionState.of(d).unpin},
        start_in=delay if hasten else None,
    )


def _repair(client: SlurmClient, due: dict[JobRecord, RequeueFixes]) -> None:
    pins = defaultdict(list)
    for job, repairs in due.items():
        if repairs.unpin:
            pins[",".join(validated_hosts(job.pinned_to - repairs.unpin))].append(job.id)
    for remaining, ids in pins.items():
        client.set_jobs(ids, f"ReqNodeList={remaining}")
    client.on_jobs(["release"], [job.id for job, repairs in due.items() if repairs.release])
    for seconds in (0, RESTART_DELAY_SECONDS):
        ids = [job.id for job, repairs in due.items() if repairs.start_in == seconds]
        client.set_jobs(ids, f"StartTime=now+{seconds}")


def _what_keeps(job: JobRecord, unrepaired: RequeueFixes) -> str:
    if unrepaired.unpin:
        return f"it still asks for {min(unrepaired.unpin)}, and Slurm would not change that"
    if job.unprioritised:
        return "Slurm would not release it" if unrepaired.release else "it stays held"
    return ""


def _outcome(job_eviction: JobEviction, job: JobRecord) -> list[JobEviction]:
    """Of a job that is not waiting: its fate, or nothing if that is still open."""
    if job.state == "COMPLETING":
        return []
    if job.restarts > PreEvictionState.of(job_eviction).restarts and job.state not in (
        "NODE_FAIL",
        "CANCELLED",
    ):
        return [replace(job_eviction, fate=JobOutcome.REQUEUED, note="")]
    if job.state == "COMPLETED":
        return [replace(job_eviction, fate=JobOutcome.UNTOUCHED)]
    if job.state in ENDED:
        note = "; ".join(filter(None, [job_eviction.note, f"it ended as {job.state}"]))
        return [replace(job_eviction, fate=JobOutcome.DELETED, note=note)]
    if job_eviction.host in job.hosts:
        return []
    return [
        replace(job_eviction, fate=JobOutcome.CONTINUED, note="it was submitted with --no-kill")
    ]
