"""Clears jobs and reservations from fenced hosts."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from schedulers.model import (
    ChangeResult,
    EvictionRecorder,
    EvictionRequest,
    Job,
    JobEviction,
    JobOutcome,
)
from schedulers.runner import CommandResult, CommandRunner, batches, error_for
from schedulers.sge import holds
from schedulers.sge.parsing import QstatOutput, parse_job_details
from schedulers.sge.snapshot import read_listing, read_snapshot

# No listing shows whether a job is rerunnable, so the only way to know is to try. A job is
# deleted only if it both stayed and drew this answer: a failed try must not cost a job.
_CANNOT_RERUN = re.compile(
    r"(\d+(?:\.\d+)?) (?:is|requests) .*("
    r"not restartable"  # -r n, an interactive job, or a checkpoint environment without `r`
    r"|not rerunn?able"  # no -r, in a queue with `rerun FALSE`
    r"|ckpt object does not exist"
    r"|already in deleted state)"
)
_JOB_ID = re.compile(r"(?<![\w.-])\d+(?:\.\d+)?(?![\w-])")


class Evictor:
    """One eviction, from the first listing to the last."""

    def __init__(self, commands: CommandRunner, record: EvictionRecorder) -> None:
        self._commands = commands
        self._record = record
        self._replies: list[CommandResult] = []
        self._announced: list[JobEviction] = []
        self._obstacles: dict[str, str] = {}

    def evict(self, evictions: Sequence[EvictionRequest], *, requeue: bool) -> ChangeResult:
        # `qmod -rj` on a job that has restarted elsewhere kills its healthy run, so the ids are
        # taken from a listing made this instant.
        listing = read_listing(self._commands, "-r")
        present = listing.runs()
        unfenced = {queue.host for queue in listing.queues if not {"d", "o"} & set(queue.state)}
        self._obstacles = dict.fromkeys(unfenced, "it is not fenced")
        fenced = [eviction for eviction in evictions if eviction.host not in unfenced]
        runs = [(e.host, job) for e in fenced for job in e.jobs if (e.host, job) in present]
        if requeue and runs:
            live_hosts = _live_hosts(listing, fenced)
            listing, doomed = self._requeue(self._hold_while_alive(runs, live_hosts, listing))
        else:
            doomed = [
                JobEviction(*run, JobOutcome.DELETED, "requeueing was declined") for run in runs
            ]
        deleted = self._announce_deletion(doomed, listing)
        self._replies += self._commands.run_batched("qdel", ["-f"], _ids(deleted))
        if reserved := [eviction for eviction in fenced if eviction.reservations]:
            self._cancel_reservations(reserved)
        return self._verify(evictions)

    def _hold_while_alive(
        self, runs: list[tuple[str, Job]], live_hosts: Mapping[str, set[str]], listing: QstatOutput
    ) -> list[JobEviction]:
        """Announce the requeues, and return those that cannot lead to two runs at once."""
        any_hold = listing.held_runs()
        # A system hold has no owner, so one that is already there is left to whoever placed it.
        system_hold = holds.read_held(self._commands) if any_hold else set()
        planned = []
        for host, job in runs:
            run, live = (
                JobEviction(host, job, JobOutcome.REQUEUED),
                tuple(sorted(live_hosts[job.id])),
            )
            if live and job.id not in system_hold:
                run = replace(run, note="held until its old run has ended", live_hosts=live)
            elif job.id in any_hold:
                run = replace(run, note="it stays held")
            planned.append(run)
        self._announce(planned)
        if to_hold := _ids([run for run in planned if run.live_hosts]):
            replies = holds.hold(self._commands, to_hold)
            system_hold = holds.read_held(self._commands)
            for run in [run for run in planned if run.live_hosts and run.job.id not in system_hold]:
                planned.remove(run)
                self._announce([replace(run, fate=JobOutcome.UNTOUCHED)])
                cause = error_for(replies, run.job.id)
                self._obstacles[run.host] = f"cannot hold job {run.job.id} ({cause})"
        return planned

    def _requeue(self, tried: list[JobEviction]) -> tuple[QstatOutput, list[JobEviction]]:
        """Returns a new listing, and the jobs that cannot be rerun."""
        replies = self._commands.run_batched("qmod", ["-rj"], _ids(tried))
        self._replies += replies
        lines = [line for reply in replies for line in reply.lines]
        refused = {match[1]: match[2] for line in lines if (match := _CANNOT_RERUN.search(line))}
        mentioned = set(_JOB_ID.findall("\n".join(lines)))
        listing = read_listing(self._commands, "-r")
        stayed = {(host, job.id) for host, job in listing.runs()}
        listed = {job.number for job in listing.waiting} | {job_id for _, job_id in stayed}
        doomed = []
        for run in tried:
            # An interactive job's refusal names the job, not the task.
            answer = refused.get(run.job.id) or refused.get(run.job.number)
            if answer and (run.host, run.job.id) in stayed:
                note = "already being deleted" if "deleted" in answer else "not rerunnable"
                doomed.append(replace(run, fate=JobOutcome.DELETED, note=note))
            elif answer or any(f'"{run.job.id}"' in line for line in lines):
                self._announce([replace(run, fate=JobOutcome.UNTOUCHED)])  # it ended by itself
            elif run.job.id not in mentioned and listed.isdisjoint({run.job.id, run.job.number}):
                # With ENABLE_RESCHEDULE_KILL, qmaster deletes such a job, and says nothing.
                self._announce([replace(run, fate=JobOutcome.DELETED, note="not rerunnable")])
        return listing, doomed

    def _announce_deletion(
        self, doomed: list[JobEviction], listing: QstatOutput
    ) -> list[JobEviction]:
        """Hold the jobs' dependants, and return those of the jobs that may now be deleted.

        A force-deleted job counts as finished, so its dependants would start on missing input.
        """
        numbers = {job_eviction.job.number for job_eviction in doomed}
        dependants = [job for job in listing.waiting if job.predecessors & numbers]
        held = self._hold({job.number for job in dependants})
        cleared = []
        for job_eviction in doomed:
            own = {job.number for job in dependants if job_eviction.job.number in job.predecessors}
            if unheld := own - held:
                cause = error_for(self._replies[-1:], min(unheld))
                self._obstacles[job_eviction.host] = f"cannot hold job {min(unheld)} ({cause})"
            elif own:
                note = (
                    f"{job_eviction.note}; held its dependants: {', '.join(sorted(own, key=int))}"
                )
                cleared.append(replace(job_eviction, note=note))
            else:
                cleared.append(job_eviction)
        self._announce(cleared)
        return cleared

    def _hold(self, numbers: set[str]) -> set[str]:
        """Returns the jobs that then have a user hold, which their owners can release."""
        if not numbers:
            return set()
        self._replies += self._commands.run_batched("qhold", ["-h", "u"], sorted(numbers))
        return {job.number for job in read_listing(self._commands, states="hu").waiting}

    def _cancel_reservations(self, evictions: Sequence[EvictionRequest]) -> None:
        """`qrdel` also deletes every job of a reservation, so those running elsewhere go first."""
        listing = read_listing(self._commands, "-r")
        running = {job.number for _, job in listing.runs()}
        members = defaultdict(list)
        if running or listing.waiting:
            details = parse_job_details(self._commands.read("qstat", "-j", "*", "-xml"))
            for job_number, job in details.items():
                members[job.reservation].append(Job(job_number, job.owner, started_at=None))
        cancel = []
        for number, host in {n: e.host for e in evictions for n in e.reservations}.items():
            jobs = members.get(number, [])
            if busy := [job.id for job in jobs if job.id in running]:
                self._obstacles[host] = f"reservation {number} still runs job {busy[0]} elsewhere"
                continue
            note = f"its reservation {number} was cancelled"
            earlier = [run for run in self._announced if run.job.number in {j.id for j in jobs}]
            doomed = [replace(r, fate=JobOutcome.DELETED, note=note) for r in earlier]
            known = {run.job.number for run in earlier}
            doomed += [
                JobEviction(host, j, JobOutcome.DELETED, note) for j in jobs if j.id not in known
            ]
            if len(self._announce_deletion(doomed, listing)) == len(doomed):
                cancel.append(number)
        for batch in batches(cancel):
            self._replies.append(self._commands.run("qrdel", "-f", ",".join(batch)))

    def _verify(self, evictions: Sequence[EvictionRequest]) -> ChangeResult:
        snapshot = read_snapshot(self._commands)
        failures, stayed = {}, set()
        for eviction in evictions:
            if host := snapshot.hosts.get(eviction.host):
                jobs = [job for job in eviction.jobs if job in host.jobs]
                stayed |= {(host.name, job) for job in jobs}
                left = [f"job {job.id}" for job in jobs]
                left += [
                    f"reservation {n}" for n in eviction.reservations if n in host.reservations
                ]
                if left:
                    cause = error_for(self._replies, left[0].split()[1])
                    failures[host.name] = self._obstacles.get(host.name, f"{left[0]}: {cause}")
        withdrawn = [run for run in self._announced if (run.host, run.job) in stayed]
        self._announce([replace(run, fate=JobOutcome.UNTOUCHED) for run in withdrawn])
        return ChangeResult(snapshot, failures)

    def _announce(self, job_evictions: list[JobEviction]) -> None:
        if job_evictions:
            self._record(job_evictions)
            self._announced += job_evictions


def _live_hosts(
    listing: QstatOutput, evictions: Sequence[EvictionRequest]
) -> Mapping[str, set[str]]:
    """For each job's id, the hosts on which its processes are not known to have ended."""
    dead_hosts = {eviction.host for eviction in evictions if eviction.host_is_dead}
    dead_runs = {(e.host, job) for e in evictions if e.jobs_are_dead for job in e.jobs}
    hosts = defaultdict(set)
    for host, job in listing.runs() - dead_runs:
        if host not in dead_hosts:
            hosts[job.id].add(host)
    return hosts


def _ids(job_evictions: Collection[JobEviction]) -> list[str]:
    """Each id once: a parallel job may be on several of the hosts."""
    return list(dict.fromkeys(job_eviction.job.id for job_eviction in job_evictions))
