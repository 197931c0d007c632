"""Takes jobs off fenced nodes. What becomes of them is seen later, by `settling`."""

from collections.abc import Sequence

from schedulers.commands import Reply, complaint
from schedulers.slurm.controller import Controller
from schedulers.slurm.parsing import JobRecord
from schedulers.slurm.settling import Memo
from schedulers.slurm.state import OUR_PREFIX, State
from schedulers.values import Departure, Eviction, Fate, Journal, Outcome


def evict(
    controller: Controller, evictions: Sequence[Eviction], journal: Journal, *, requeue: bool
) -> Outcome:
    state = controller.recent()
    failures = {e.host: "it is not fenced" for e in evictions if _unfenced(state, e.host)}
    fenced = [e for e in evictions if e.host in state.hosts and e.host not in failures]
    # DOWN takes every job off a node at once, even a dead one, and cannot rerun a finished job.
    whole = {
        e.host for e in fenced if e.host_is_dead and set(state.hosts[e.host].jobs) <= set(e.jobs)
    }
    downing = {name for name in whole if state.hosts[name].attached}
    runs = [
        (eviction, job)
        for eviction in fenced
        for job in state.jobs_on.get(eviction.host, ())
        if job.run in eviction.jobs and (job.state != "COMPLETING" or eviction.host in downing)
    ]
    if runs:
        journal([_departure(eviction, job, requeue=requeue) for eviction, job in runs])
    replies = [] if requeue else controller.cancel({job.id for _, job in runs})
    reasons = {name: state.foreign_reason(name) or f"{OUR_PREFIX}instance dead" for name in downing}
    replies += controller.set_state("DOWN", reasons)
    if replies:
        state = controller.read()
    # What is left: jobs on live nodes, and --no-kill jobs that have lost their batch host.
    movable = [(e, job) for e, job in runs if e.host not in downing or state.has(e.host, "DOWN")]
    if left := _still_running(state, movable):
        replies += _requeue_or_cancel(controller, left, requeue=requeue)
        state = controller.read()
    for host, job in _still_running(state, runs):
        failures[host] = f"job {job.id}: {complaint(replies, job.id)}"
    return Outcome(state.snapshot, failures)


def _unfenced(state: State, name: str) -> bool:
    return name in state.hosts and not state.hosts[name].fenced


def _departure(eviction: Eviction, job: JobRecord, *, requeue: bool) -> Departure:
    memo = Memo(
        restarts=job.restarts,
        release=job.state == "SUSPENDED" and not job.reason.startswith("JobHeld"),
        unpin=eviction.host_is_dead,
        on_live_nodes=bool(job.nodes - {eviction.host}) or not eviction.host_is_dead,
    )
    if job.state == "COMPLETING":
        fate, note = Fate.DELETED, "already ending"
    elif not requeue:
        fate, note = Fate.DELETED, "requeueing was declined"
    else:
        fate, note = (Fate.REQUEUED, "") if job.requeueable else (Fate.DELETED, "not rerunnable")
    return Departure(eviction.host, job.run, fate, note, memo.encode())


def _still_running(
    state: State, runs: Sequence[tuple[Eviction, JobRecord]]
) -> list[tuple[str, JobRecord]]:
    """The very same runs, where they are neither off their host nor on their way."""
    return [
        (eviction.host, now)
        for eviction, then in runs
        if (now := state.listing.jobs.get(then.id))
        and eviction.host in now.hosts
        and now.state != "COMPLETING"
        and (now.restarts, now.started_at) == (then.restarts, then.started_at)
    ]


def _requeue_or_cancel(
    controller: Controller, runs: Sequence[tuple[str, JobRecord]], *, requeue: bool
) -> list[Reply]:
    """Unlike DOWN, a requeue waits until the old processes have been killed."""
    rerun = {job.id for _, job in runs if requeue and job.requeueable}
    # Without Incomplete, a job that has just finished would be run again.
    replies = controller.on_jobs(["requeue", "Incomplete"], rerun)
    return replies + controller.cancel({job.id for _, job in runs} - rerun)
