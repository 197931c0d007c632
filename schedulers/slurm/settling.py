"""Learns what became of evicted jobs, and repairs what a requeue leaves behind."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from schedulers.commands import checked
from schedulers.slurm.controller import Controller
from schedulers.slurm.parsing import ENDED, WAITING, JobRecord
from schedulers.values import Departure, Fate


@dataclass(frozen=True)
class Memo:
    """What was true of a job before its eviction. It is stored, so fields may only be added."""

    restarts: int
    release: bool
    """Slurm holds a suspended job when it requeues it, and nobody else had held this one."""
    unpin: bool
    not_before: float
    """Epoch seconds. A multi-node job restarted within a second of DOWN has been seen to fail."""

    def encode(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def of(departure: Departure) -> "Memo":
        return Memo(**json.loads(departure.memo))


@dataclass(frozen=True)
class Repairs:
    release: bool
    unpin: frozenset[str]
    hasten: bool

    @property
    def needed(self) -> bool:
        return self.release or bool(self.unpin) or self.hasten


def settle(
    controller: Controller, announced: Sequence[Departure], *, fast_requeue: bool
) -> list[Departure]:
    by_job = defaultdict(list)
    for departure in announced:
        by_job[departure.job.id].append(departure)
    jobs = controller.recent().listing.jobs
    # The upper bound is for a clock that has stepped back.
    early = {d.job.id for d in announced if 0 < Memo.of(d).not_before - time.time() <= 2}

    def repairs(job: JobRecord) -> Repairs:
        return _repairs(job, by_job[job.id], fast_requeue=fast_requeue)

    waiting = {i for i in by_job.keys() - early if i in jobs and jobs[i].state in WAITING}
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
    delayed = job.eligible_at is not None and job.eligible_at > time.time() + 1
    return Repairs(
        release,
        # A job that asks for a deleted node never runs, and fails when slurmctld restarts.
        unpin=job.pinned_to & {d.host for d in departures if Memo.of(d).unpin},
        # Slurm makes a requeued job wait two minutes, for its old credentials to expire.
        hasten=fast_requeue and (release or (delayed and not job.unprioritised)),
    )


def _repair(controller: Controller, due: dict[JobRecord, Repairs]) -> None:
    pins = defaultdict(list)
    for job, repairs in due.items():
        if repairs.unpin:
            pins[",".join(checked(job.pinned_to - repairs.unpin))].append(job.id)
    for remaining, ids in pins.items():
        controller.set_jobs(ids, f"ReqNodeList={remaining}")
    controller.on_jobs(["release"], [job.id for job, repairs in due.items() if repairs.release])
    controller.set_jobs([job.id for job, repairs in due.items() if repairs.hasten], "StartTime=now")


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
