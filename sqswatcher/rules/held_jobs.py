"""The jobs that we requeued with a hold. Each is released once its old run is shown to be over."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodecore.durations import format_duration
from schedulers.model import Job, JobEviction, JobOutcome
from sqswatcher.model.alerts import AlertCondition
from sqswatcher.model.heartbeat import Heartbeat
from sqswatcher.model.ledger_state import HeldJob, LedgerState
from sqswatcher.model.node import LIVE_STATES, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.rules.alerts import describe_bug
from sqswatcher.rules.context import Context

# A job that was on its way to the host may start after the requeue, and a sample may be 1 s old.
MARGIN_SECONDS = 3


@dataclass
class HeldJobsReview:
    release: dict[str, str] = field(default_factory=dict)
    """Jobs whose hold can be lifted, and why."""
    forget: set[str] = field(default_factory=set)
    """Those that someone else has released or deleted."""
    waiting: dict[str, str] = field(default_factory=dict)
    """The rest, each with what it waits for."""
    alerts: list[AlertCondition] = field(default_factory=list)
    bugs: list[Exception] = field(default_factory=list)


def with_new_holds(
    stored: LedgerState, departures: Sequence[JobEviction], now: float
) -> LedgerState:
    """The books with the holds that these departures are about to need."""
    held = dict(stored.held_jobs)
    instances = {n.host: n.instance_id for n in stored.nodes.values() if n.state in LIVE_STATES}
    for job_eviction in departures:
        job = job_eviction.job
        if job_eviction.fate is JobOutcome.DELETED:
            held.pop(job.id, None)
        elif job_eviction.fate is JobOutcome.REQUEUED and job_eviction.live_hosts:
            held[job.id] = HeldJob(job, {h: instances.get(h) for h in job_eviction.live_hosts}, now)
        elif job_eviction.fate is JobOutcome.REQUEUED and job.id in held:
            held[job.id] = replace(held[job.id], since=now)  # an earlier try got only to the hold
    return replace(stored, held_jobs=held)


def review(context: Context) -> HeldJobsReview:
    found = HeldJobsReview()
    for job_id, held in context.stored.held_jobs.items():
        try:
            _review_one(job_id, held, context, found)
        except Exception as error:
            found.bugs.append(error)
            text = f"it stays held, because of {describe_bug(error)}"
            found.alerts.append(AlertCondition(ReasonCode.RULE_FAILED, text, f"job {job_id}"))
    return found


def _review_one(job_id: str, held: HeldJob, context: Context, found: HeldJobsReview) -> None:
    snapshot = context.observed.scheduler
    hosts = [snapshot.hosts[name] for name in held.hosts if name in snapshot.hosts]
    if any(held.run in host.jobs for host in hosts):
        # The requeue did not happen, though one that timed out may yet.
        if context.now > held.since + 2 * context.settings.cluster.scheduler_timeout:
            found.release[job_id] = "it was not requeued after all"
    elif held.run.number not in snapshot.held and not any(host.read_error for host in hosts):
        found.forget.add(job_id)
    elif doubtful := dict(_unconfirmed_hosts(held, context)):
        found.waiting[job_id] = f"its old run may still be alive on {_names(doubtful)}"
        found.alerts += _alerts(held, doubtful, context)
    elif not any(host.read_error for host in hosts):
        found.release[job_id] = "its old run has ended"
        # A pass reports what is left after its try at releasing.
        text = f"its old run has ended, but we cannot lift its hold. Run: {_command(held, context)}"
        found.alerts.append(AlertCondition(ReasonCode.REQUEUE_HELD, text, f"job {job_id}"))


def _unconfirmed_hosts(held: HeldJob, context: Context) -> Iterator[tuple[str, Heartbeat | None]]:
    for host, instance_id in held.hosts.items():
        heartbeat = context.stored.heartbeats.get(instance_id or "")
        if not _is_dead(host, instance_id, held.run, context) and not _is_clear(heartbeat, held):
            yield host, heartbeat


def _is_dead(host: str, instance_id: str | None, run: Job, context: Context) -> bool:
    cloud = context.observed.cloud
    if instance_id in context.stored.terminated:
        return True
    if instance := cloud.instances.get(instance_id or ""):
        return instance.dead or cloud.predates(run, instance)
    # Only a dead host is purged, by us or by an administrator.
    return host not in context.observed.scheduler.hosts and host not in context.live_hosts


def _is_clear(heartbeat: Heartbeat | None, held: HeldJob) -> bool:
    if heartbeat is None or heartbeat.untrusted or heartbeat.sent_at < held.since + MARGIN_SECONDS:
        return False
    return (
        not heartbeat.jobs
        if heartbeat.job_numbers is None
        else held.run.number not in heartbeat.job_numbers
    )


def _alerts(
    held: HeldJob, doubtful: Mapping[str, Heartbeat | None], context: Context
) -> list[AlertCondition]:
    """At once where no word can ever come, and otherwise when it is overdue."""
    ending = {h for h, node in context.live_hosts.items() if node.state is NodeState.TERMINATING}
    unwatched = [
        host for host, heartbeat in doubtful.items() if not heartbeat and host not in ending
    ]
    seconds = context.now - held.since
    if not unwatched and seconds < context.settings.cluster.dead_after:
        return []
    advice = (
        "No watcher reports from there. Once you have seen that it has ended, run:"
        if unwatched
        else "End its processes there, and it is released. If there are none, run:"
    )
    text = (
        f"requeued, but held for {format_duration(seconds)}: its old run may still be alive on"
        f" {_names(doubtful)}. {advice} {_command(held, context)}"
    )
    return [AlertCondition(ReasonCode.REQUEUE_HELD, text, f"job {held.run.id}")]


def _command(held: HeldJob, context: Context) -> str:
    return f"{context.observed.capabilities.release_command} {held.run.id}"


def _names(hosts: Mapping[str, object]) -> str:
    return min(hosts) + (f" and {len(hosts) - 1} more" if len(hosts) > 1 else "")
