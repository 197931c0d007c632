"""The jobs that we requeued with a hold. Each is released once its old run is shown to be over."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodecore.durations import format_duration
from schedulers.values import Departure, Fate, Job
from sqswatcher.rules.alerts import Concern, describe_bug
from sqswatcher.rules.node import LIVE, State
from sqswatcher.rules.verdict import Case
from sqswatcher.rules.world import Books, HeldJob, Report

# A job that was on its way to the host may start after the requeue, and a sample may be 1 s old.
MARGIN_SECONDS = 3


@dataclass
class Review:
    release: dict[str, str] = field(default_factory=dict)
    """Jobs whose hold can be lifted, and why."""
    forget: set[str] = field(default_factory=set)
    """Those that someone else has released or deleted."""
    waiting: dict[str, str] = field(default_factory=dict)
    """The rest, each with what it waits for."""
    concerns: list[Concern] = field(default_factory=list)
    bugs: list[Exception] = field(default_factory=list)


def announced(books: Books, departures: Sequence[Departure], now: float) -> Books:
    """The books with the holds that these departures are about to need."""
    held = dict(books.held_jobs)
    instances = {n.host: n.instance_id for n in books.nodes.values() if n.state in LIVE}
    for departure in departures:
        job = departure.job
        if departure.fate is Fate.DELETED:
            held.pop(job.id, None)
        elif departure.fate is Fate.REQUEUED and departure.live_hosts:
            held[job.id] = HeldJob(job, {h: instances.get(h) for h in departure.live_hosts}, now)
        elif departure.fate is Fate.REQUEUED and job.id in held:
            held[job.id] = replace(held[job.id], since=now)  # an earlier try got only to the hold
    return replace(books, held_jobs=held)


def review(case: Case) -> Review:
    found = Review()
    for job_id, held in case.books.held_jobs.items():
        try:
            _review_one(job_id, held, case, found)
        except Exception as error:
            found.bugs.append(error)
            text = f"it stays held, because of {describe_bug(error)}"
            found.concerns.append(Concern("rule_failed", text, f"job {job_id}"))
    return found


def _review_one(job_id: str, held: HeldJob, case: Case, found: Review) -> None:
    snapshot = case.world.scheduler
    hosts = [snapshot.hosts[name] for name in held.hosts if name in snapshot.hosts]
    if any(held.run in host.jobs for host in hosts):
        # The requeue did not happen, though one that timed out may yet.
        if case.now > held.since + 2 * case.settings.cluster.scheduler_timeout:
            found.release[job_id] = "it was not requeued after all"
    elif held.run.number not in snapshot.held and not any(host.problem for host in hosts):
        found.forget.add(job_id)
    elif doubtful := dict(_doubtful_hosts(held, case)):
        found.waiting[job_id] = f"its old run may still be alive on {_names(doubtful)}"
        found.concerns += _concerns(held, doubtful, case)
    elif not any(host.problem for host in hosts):
        found.release[job_id] = "its old run has ended"
        # A pass reports what is left after its try at releasing.
        text = f"its old run has ended, but we cannot lift its hold. Run: {_command(held, case)}"
        found.concerns.append(Concern("requeue_held", text, f"job {job_id}"))


def _doubtful_hosts(held: HeldJob, case: Case) -> Iterator[tuple[str, Report | None]]:
    for host, instance_id in held.hosts.items():
        report = case.books.reports.get(instance_id or "")
        if not _is_dead(host, instance_id, held.run, case) and not _is_clear(report, held):
            yield host, report


def _is_dead(host: str, instance_id: str | None, run: Job, case: Case) -> bool:
    cloud = case.world.cloud
    if instance_id in case.books.terminated:
        return True
    if instance := cloud.instances.get(instance_id or ""):
        return instance.dead or cloud.predates(run, instance)
    # Only a dead host is purged, by us or by an administrator.
    return host not in case.world.scheduler.hosts and host not in case.live_hosts


def _is_clear(report: Report | None, held: HeldJob) -> bool:
    if report is None or report.doubted or report.sent_at < held.since + MARGIN_SECONDS:
        return False
    return (
        not report.jobs if report.job_numbers is None else held.run.number not in report.job_numbers
    )


def _concerns(held: HeldJob, doubtful: Mapping[str, Report | None], case: Case) -> list[Concern]:
    """At once where no word can ever come, and otherwise when it is overdue."""
    ending = {h for h, node in case.live_hosts.items() if node.state is State.TERMINATING}
    unwatched = [host for host, report in doubtful.items() if not report and host not in ending]
    seconds = case.now - held.since
    if not unwatched and seconds < case.settings.cluster.dead_after:
        return []
    advice = (
        "No watcher reports from there. Once you have seen that it has ended, run:"
        if unwatched
        else "End its processes there, and it is released. If there are none, run:"
    )
    text = (
        f"requeued, but held for {format_duration(seconds)}: its old run may still be alive on"
        f" {_names(doubtful)}. {advice} {_command(held, case)}"
    )
    return [Concern("requeue_held", text, f"job {held.run.id}")]


def _command(held: HeldJob, case: Case) -> str:
    return f"{case.world.traits.release_command} {held.run.id}"


def _names(hosts: Mapping[str, object]) -> str:
    return min(hosts) + (f" and {len(hosts) - 1} more" if len(hosts) > 1 else "")
