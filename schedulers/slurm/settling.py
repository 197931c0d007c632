"""Learns what became of evicted jobs, and repairs what a requeue leaves behind."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from schedulers.commands import checked
from schedulers.slurm.controller import Controller
from schedulers.slurm.parsing import ENDED, WAITING, JobRecord
from schedulers.values import Departure, Fate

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
class Memo:
    """What was true of a job before its eviction. It is kept in the ledger."""

    restarts: int
    release: bool
    """Slurm holds a suspended job when it requeues it, and nobody else had held this one."""
    unpin: bool
    on_live_nodes: bool

    def encode(self) -> str:
        return json.dumps({key: getattr(self, field) for field, key in _STORED_KEYS.items()})

    @staticmethod
    def of(departure: Departure) -> "Memo":
        stored = json.loads(departure.memo)
        return Memo(**{field: stored[key] for field, key in _STORED_KEYS.items()})


@dataclass(frozen=True)
class Repairs:
    release: bool
    unpin: frozenset[str]
    start_in: int | None

    @property
    def needed(self) -> bool:
        return self.release or bool(self.unpin) or self.start_in is not None


def settle(
    controller: Controller, announced: Sequence[Departure], *, fast_requeue: bool
) -> list[Departure]:
    by_job = defaultdict(list)
    for departure in announced:
        by_job[departure.job.id].append(departure)
    jobs = controller.recent().listing.jobs

    def repairs(job: JobRecord) -> Repairs:
        return _repairs(job, by_job[job.id], fast_requeue=fast_requeue)

    waiting = {i for i in by_job if i in jobs and jobs[i].state in WAITING}
    if due := {jobs[i]: needs for i in waiting if (needs := repairs(jobs[i])).needed}:
        _repair(controller, due)
        jobs = controller.read_jobs().listing.jobs
    settled = []
    for departure in announced:
        job = jobs.get(departure.job.id)
        if job is None:
            settled.append(departure)  # Slurm has forgotten it, so our forecast is all there is
        elif job.state not in WAITING:
            settled += _outcome(departure, job)
        elif job.id in waiting:
            note = _what_keeps(job, repairs(job))
            settled.append(replace(departure, fate=Fate.REQUEUED, note=note))
    return settled


def _repairs(job: JobRecord, departures: Sequence[Departure], *, fast_requeue: bool) -> Repairs:
    ours_to_release = any(Memo.of(d).release for d in departures) and job.reason != "JobHeldUser"
    release = job.unprioritised and ours_to_release
    delayed = job.eligible_at is not None and job.eligible_at > time.time() + RESTART_DELAY_SECONDS
    # Slurm makes a requeued job wait two minutes, for its old credentials to expire.
    hasten = fast_requeue and (release or (delayed and not job.unprioritised))
    delay = RESTART_DELAY_SECONDS if any(Memo.of(d).on_live_nodes for d in departures) else 0
    return Repairs(
        release,
        # A job that asks for a deleted node never runs, and fails when slurmctld restarts.
        unpin=job.pinned_to & {d.host for d in departures if Memo.of(d).unpin},
        start_in=delay if hasten else None,
    )


def _repair(controller: Controller, due: dict[JobRecord, Repairs]) -> None:
    pins = defaultdict(list)
    for job, repairs in due.items():
        if repairs.unpin:
            pins[",".join(checked(job.pinned_to - repairs.unpin))].append(job.id)
    for remaining, ids in pins.items():
        controller.set_jobs(ids, f"ReqNodeList={remaining}")
    controller.on_jobs(["release"], [job.id for job, repairs in due.items() if repairs.release])
    for seconds in (0, RESTART_DELAY_SECONDS):
        ids = [job.id for job, repairs in due.items() if repairs.start_in == seconds]
        controller.set_jobs(ids, f"StartTime=now+{seconds}")


def _what_keeps(job: JobRecord, unrepaired: Repairs) -> str:
    if unrepaired.unpin:
        return f"it still asks for {min(unrepaired.unpin)}, and Slurm would not change that"
    if job.unprioritised:
        return "Slurm would not release it" if unrepaired.release else "it stays held"
    return ""


def _outcome(departure: Departure, job: JobRecord) -> list[Departure]:
    """Of a job that is not waiting: its fate, or nothing if that is still open."""
    if job.state == "COMPLETING":
        return []
    if job.restarts > Memo.of(departure).restarts and job.state not in ("NODE_FAIL", "CANCELLED"):
        return [replace(departure, fate=Fate.REQUEUED, note="")]
    if job.state == "COMPLETED":
        return [replace(departure, fate=Fate.UNTOUCHED)]
    if job.state in ENDED:
        note = "; ".join(filter(None, [departure.note, f"it ended as {job.state}"]))
        return [replace(departure, fate=Fate.DELETED, note=note)]
    if departure.host in job.hosts:
        return []
    return [replace(departure, fate=Fate.CONTINUED, note="it was submitted with --no-kill")]
