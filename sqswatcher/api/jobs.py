"""Lists jobs: whether each started job is really running, and why each pending job is waiting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nodecore.errors import NodectlError
from nodecore.text import without_domain
from schedulers.model import job_number
from schedulers.pending import HELD
from sqswatcher.api.cluster import Cluster
from sqswatcher.api.snapshot import ClusterSnapshot
from sqswatcher.api.views import JobStatus
from sqswatcher.model.events import EvictedJob
from sqswatcher.model.observation import Observation
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.lifecycle.phantom_jobs import classify_job

WAITING = "waiting"
_WORST_FIRST = (
    ReasonCode.PHANTOM,
    ReasonCode.UNCONFIRMED,
    ReasonCode.COMPLETING,
    ReasonCode.RUNNING,
    WAITING,
)


@dataclass(frozen=True)
class JobList:
    jobs: Sequence[JobStatus]
    """Phantom and unconfirmed jobs come first."""
    failure: NodectlError | None
    """Set if the waiting jobs could not be read, and so are missing from `jobs`."""


@dataclass(frozen=True)
class JobExplanation:
    jobs: Sequence[JobStatus]
    evicted: Sequence[EvictedJob]
    why_inactive: str | None
    """Why nodectl will take no automatic action for these jobs, if that is the case."""


def list_jobs(cluster: Cluster) -> JobList:
    snapshot = ClusterSnapshot.take(cluster)
    jobs = sorted(_jobs(snapshot), key=lambda job: _WORST_FIRST.index(job.state))
    return JobList(jobs, _pending_failure(snapshot))


def explain_job(cluster: Cluster, job_id: str) -> JobExplanation:
    snapshot = ClusterSnapshot.take(cluster)
    jobs, array = list(_jobs(snapshot)), job_number(job_id)
    chosen = [job for job in jobs if job_id in (job.id, job_number(job.id))]
    # A task that has not started is listed only as part of its array job.
    chosen = chosen or [job for job in jobs if job.id == array and job.state == WAITING]
    earlier = cluster.ledger.history.evicted_jobs(None)
    evicted = [each for each in earlier if job_id in (each.job, job_number(each.job))]
    if not chosen and not evicted:
        raise _pending_failure(snapshot) or NodectlError(
            f"no job {job_id} is waiting or running, and nodectl has not requeued or deleted it"
        )
    needs_action = any(job.state in (WAITING, ReasonCode.PHANTOM) for job in chosen)
    return JobExplanation(chosen, evicted, snapshot.why_inactive if needs_action else None)


def _jobs(snapshot: ClusterSnapshot) -> Iterator[JobStatus]:
    if snapshot.observed is None:
        raise snapshot.failure or NodectlError("the scheduler cannot be read")
    yield from _started(snapshot, snapshot.observed)
    held_by_nodectl = {job_number(job): (job, why) for job, why in snapshot.held_jobs.items()}
    for pending, reason in snapshot.scaling_plan.explain():
        if reason.code == HELD.code and pending.id in held_by_nodectl:
            job, why = held_by_nodectl[pending.id]
            command = f"{snapshot.observed.capabilities.release_command} {job}"
            text = f"held by nodectl: {why}. To release it anyway, run: {command}"
            reason = Reason(ReasonCode.REQUEUE_HELD, text)
        yield JobStatus(
            pending.id, pending.owner, WAITING, pending.tasks, [], reason.text, reason.code
        )


def _started(snapshot: ClusterSnapshot, observed: Observation) -> Iterator[JobStatus]:
    nodes_by_host, job_hosts = defaultdict(list), defaultdict(list)
    for node in snapshot.stored.nodes.values():
        nodes_by_host[node.host].append(node)
    for name, host in sorted(observed.scheduler.hosts.items()):
        for job in host.jobs:
            reason = classify_job(job, host, nodes_by_host[name], observed)
            job_hosts[job.id, job.owner].append((name, reason))
    for (job_id, owner), found in job_hosts.items():
        name, worst = min(found, key=lambda each: _WORST_FIRST.index(each[1].code))
        text = (
            f"{without_domain(name)}: {worst.text}"
            if found[1:] and worst.code != ReasonCode.RUNNING
            else worst.text
        )
        yield JobStatus(job_id, owner, worst.code, 1, [name for name, _ in found], text, worst.code)


def _pending_failure(snapshot: ClusterSnapshot) -> NodectlError | None:
    if snapshot.observed and snapshot.observed.pending_jobs is None:
        return NodectlError("the waiting jobs cannot be read from the scheduler")
    return None
