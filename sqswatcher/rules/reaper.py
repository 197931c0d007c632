"""The rules for hosts that are dead, dying or might be. Dead needs evidence."""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.values import Eviction, Host, Job
from sqswatcher.rules.held_jobs import MARGIN_SECONDS
from sqswatcher.rules.matching import matches
from sqswatcher.rules.node import Cause, Ending, Node, Order, Reason, State, Step, Tone
from sqswatcher.rules.verdict import (
    SETTLING,
    Case,
    Verdict,
    describe_eviction,
    describe_work,
    fence,
    poll,
    undo,
    wait,
)
from sqswatcher.rules.world import Answer, Instance


def dying(node: Node, case: Case) -> Verdict:
    """AWS is ending it. Fence now, but its jobs may run until EC2 says that it is over."""
    if node.state is not State.TERMINATING:
        order = node.order if node.order and node.order.cause is Cause.OPERATOR else None
        node = node.moved(State.DRAINING, Reason("ending", "AWS is ending the instance"), case.now)
        node = replace(node, order=order or Order(Cause.AWS, terminate=False))
    elif node.termination:
        node = replace(node, termination=replace(node.termination, accepted=True))
    host = case.host(node)
    if host and host.open_gates:
        return fence(node, host)
    member = case.world.cloud.members.get(node.instance_id or "")
    if member and member.warm:
        return wait(
            node, Reason("warm", "it is in the warm pool, and stays fenced until it leaves")
        )
    return poll(node, Reason("awaiting_end", "waiting for EC2 to say that it has ended"), case.now)


def missing(node: Node, case: Case) -> Verdict:
    """AWS does not list it as our member. That may be a stale read, so nothing happens at first."""
    host = case.host(node)
    left = (node.last_seen or case.now) + case.settings.cluster.dead_after - case.now
    if node.instance_id in case.world.cloud.instances:
        disowned = node.pool in case.settings.pools and node.pool not in case.world.cloud.groups
        if left > 0 or disowned or case.mandate.reap_only:
            return wait(node, Reason("not_member", "it is in none of our groups; left alone"), left)
        reason = Reason("released", "it runs on outside our groups, so it is no longer ours")
        gone = Verdict(node.moved(State.GONE, reason, case.now))
        # An operator's drain stands, though it is now theirs to lift.
        drained = node.order and node.order.cause is Cause.OPERATOR and node.placement is None
        return gone if drained else undo(node, host) or gone
    if left > 0 or (host and host.reachable):
        return wait(node, Reason("unlisted", "EC2 does not list it; left alone for now"), left)
    if host and (verdict := _unless_absent(node, case)):
        return verdict
    reason = Reason("instance_vanished", "EC2 has forgotten it, and nothing answers there")
    return Verdict(node.found_dead(Ending.PRESUMED, reason, case.now))


def suspect(node: Node, case: Case) -> Verdict:
    """A host that we never knew. It may be a static host that is switched off."""
    cluster = case.settings.cluster
    instance = case.world.cloud.instances.get(node.instance_id or "")
    if node.instance_id:
        ending = Ending.STOPPED if instance and instance.state == "stopped" else Ending.TERMINATED
        why = f"EC2 says that {node.instance_id} is {ending}"
    elif case.mandate.only:
        ending, why = Ending.PRESUMED, "the operator named it"
    elif matches(node.label, cluster.managed_hosts):
        left = node.since + cluster.dead_after - case.now
        if left > 0:
            text = f"unreachable, and no instance has its name; reaped in {format_duration(left)}"
            return wait(node, Reason("suspect", text), left)
        ending, why = Ending.PRESUMED, "it matches managed_hosts"
    else:
        text = "unreachable, and no instance has its name; if it is dead, run: nodectl reap-dead"
        return wait(node, Reason("suspect", f"{text} {node.host}"))
    if verdict := (_unless_silent if node.instance_id else _unless_absent)(node, case):
        return verdict
    reason = Reason("presumed_dead", f"nothing answers there, and {why}")
    return Verdict(node.found_dead(ending, reason, case.now))


def reaping(node: Node, case: Case) -> Verdict:
    host = case.host(node)
    if node.host is None:
        reason = Reason("never_joined", "it ended without joining the scheduler")
        return Verdict(node.moved(State.GONE, reason, case.now))
    if heir := _heir(node, case):
        return _make_way(node, host, heir, case)
    if host is None:
        return Verdict(node, Step.PURGE)
    eviction = _eviction(host, case)
    if node.ending is Ending.PRESUMED:
        if case.world.answers.get(host.name) is Answer.ANSWERS or _refuses(node, case):
            reason = Reason("alive", "it answers after all")
            return undo(node, host) or Verdict(node.moved(State.GONE, reason, case.now))
        if verdict := _unless_silent(node, case):
            return verdict
    if host.open_gates:
        return replace(fence(node, host), eviction=eviction)
    if eviction:
        # A new instance that EC2 does not list yet may already have the name, and be running these.
        doubt = host.reachable and not _address_reused(node, case)
        if doubt and (verdict := _unless_silent(node, case) or _unless_seen(node, host, case)):
            return replace(verdict, eviction=eviction)
        if eviction.reservations and not node.trouble:  # each job gets an event of its own
            text = describe_eviction(replace(eviction, jobs=()))
            node = replace(node, reason=Reason("evicting", text))
        return Verdict(node, Step.EVICT, eviction)
    if node.id in case.books.unsettled:
        return wait(node, SETTLING, 1)
    if host.reservations:
        text = f"it is fenced, and will be removed when {describe_work(host)} no longer names it"
        return wait(node, Reason("reserved", text))
    return Verdict(node, Step.PURGE)


def _eviction(host: Host, case: Case) -> Eviction | None:
    reservations = host.reservations if case.world.traits.cancels_reservations else ()
    if not host.jobs and not reservations:
        return None
    return Eviction(host.name, host.jobs, reservations, host_is_dead=True)


def _unless_silent(node: Node, case: Case) -> Verdict | None:
    """A verdict that destroys nothing, unless the port of the scheduler's daemon is silent."""
    match case.world.answers.get(node.label):
        case None:
            return Verdict(node, Step.PROBE)
        case Answer.ANSWERS:
            text = "the scheduler's daemon answers there, so it is left alone"
            return poll(node, Reason("answers", text), case.now)
        case Answer.UNKNOWN:
            text = "it cannot be looked up or probed just now, so it is left alone"
            return wait(node, Reason("probe_unknown", text, Tone.ALERT))
        case Answer.SILENT | Answer.REFUSES:
            return None


def _unless_seen(node: Node, host: Host, case: Case) -> Verdict | None:
    """The watcher of an instance that EC2 does not list yet may have seen the host's jobs."""
    numbers = {job.number for job in host.jobs}
    for key in sorted(case.world.cloud.unlisted - {node.instance_id}):
        report = case.books.reports.get(key)
        if report and numbers.intersection(report.job_numbers or ()):
            text = f"{key} may have its name, and be running its jobs"
            return poll(node, Reason("answers", text), case.now)
    return None


def _unless_absent(node: Node, case: Case) -> Verdict | None:
    """Where EC2 does not vouch for the death, nothing at all may answer at the host's address."""
    if not _refuses(node, case):
        return _unless_silent(node, case)
    host = case.host(node)
    text = "a machine is up there, though the scheduler's daemon is not"
    if host and host.jobs:
        text += f", so {describe_work(host)} may still run. Start the daemon, or stop the machine"
        return wait(node, Reason("machine_answers", text, Tone.ALERT))
    text += f"; to remove the host anyway, run: nodectl reap-dead {node.label}"
    return poll(node, Reason("answers", text), case.now)


def _refuses(node: Node, case: Case) -> bool:
    """A refusal shows a live machine. An operator may still remove a host that has no jobs."""
    host = case.host(node)
    overruled = case.mandate.only and case.mandate.reap_only and not (host and host.jobs)
    return case.world.answers.get(node.label) is Answer.REFUSES and not overruled


def _holders(node: Node, case: Case) -> list[Instance]:
    """The live instances that now have a dead node's name or address."""
    return [
        instance
        for instance in case.census.directory.resembling(node.host, node.address)
        if not instance.dead
        and not (instance.id == node.instance_id and node.ending is Ending.TERMINATED)
    ]


def _address_reused(node: Node, case: Case) -> bool:
    """Whether what answers at its address is known to be a host of another name."""
    return any(case.host_of_instance.get(each.id) for each in _holders(node, case))


def _heir(node: Node, case: Case) -> Instance | None:
    heirs = [
        instance
        for instance in _holders(node, case)
        if case.host_of_instance.get(instance.id) in (None, node.host)
    ]
    return min(heirs, key=lambda instance: instance.launched_at, default=None)


def _make_way(node: Node, host: Host | None, heir: Instance, case: Case) -> Verdict:
    """Clear only the dead node's own jobs, and never purge the host from under its heir."""
    if host and (verdict := _clear_phantoms(node, host, heir, case)):
        return verdict
    if heir.id in case.world.cloud.members:
        if host and case.host_of_instance.get(heir.id) != node.host:
            text = f"{heir.id} has its address, and is not yet matched to a host"
            return poll(node, Reason("name_taken", text), case.now)
        reason = Reason("succeeded", f"its name has passed to {heir.id}")
        return undo(node, host) or Verdict(node.moved(State.GONE, reason, case.now))
    if host:
        # Not our node, but it may be a static host of this scheduler: fence it only if it is not.
        answer = case.world.answers.get(host.name)
        if answer is None:
            return Verdict(node, Step.PROBE)
        if answer.no_daemon and host.open_gates:
            return fence(node, host)
        if answer is Answer.ANSWERS and (verdict := undo(node, host)):
            return verdict
    text = f"{heir.id}, which is not our node, has its name; the host is removed when that ends"
    return wait(node, Reason("name_taken", text))


def _clear_phantoms(node: Node, host: Host, heir: Instance, case: Case) -> Verdict | None:
    # With no earlier instance on record, old-looking jobs are not proof enough.
    known = node.instance_id is not None
    phantoms = tuple(job for job in host.jobs if known and _predates(job, heir, host, case))
    if not phantoms:
        return wait(node, SETTLING, 1) if node.id in case.books.unsettled else None
    eviction = Eviction(host.name, phantoms, host_is_dead=phantoms == host.jobs, jobs_are_dead=True)
    if host.open_gates:
        return replace(fence(node, host), eviction=eviction)
    text = f"{heir.id} has its name now; clearing {describe_work(eviction)}"
    return Verdict(replace(node, reason=Reason("phantoms", text)), Step.EVICT, eviction)


def _predates(job: Job, heir: Instance, host: Host, case: Case) -> bool:
    if not job.delivered and not host.reachable and heir.id not in case.world.cloud.members:
        return True  # it never arrived, and this heir will never fetch it
    return case.world.cloud.predates(job, heir) and not _seen_on_heir(job, heir, host, case)


def _seen_on_heir(job: Job, heir: Instance, host: Host, case: Case) -> bool:
    """A job that was being handed over may have reached the heir, under its old start time."""
    cloud, report = case.world.cloud, case.books.reports.get(heir.id)
    if not report or (report.booted_at or 0) + 1 < heir.launched_at - cloud.clock_lag:
        return False
    # A watcher reports job numbers, so what it sees may be other tasks of the same array.
    own = [
        other.number
        for other in host.jobs
        if other.delivered
        and not cloud.predates(other, heir)
        and (other.started_at or report.sent_at) + MARGIN_SECONDS < report.sent_at
    ]
    explained = job.number in own and report.jobs <= len(own)
    return job.number in (report.job_numbers or ()) and not explained
