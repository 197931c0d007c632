"""The rules for a node that is booting: add it, start its daemon, and give up in the end."""

from dataclasses import replace

from nodecore.durations import format_duration
from nodecore.settings import PoolSettings
from schedulers.values import Host, NewHost
from sqswatcher.rules import idleness, visits
from sqswatcher.rules.node import Cause, Node, Reason, Step, Tone
from sqswatcher.rules.verdict import Case, Verdict, poll, postponed, retire, undo, wait
from sqswatcher.rules.world import Answer, Purpose, Reception

# By then a node's daemon has usually registered, so one that has not is worth a probe.
REGISTRATION_SECONDS = 60
# The pause before join_command is tried again grows with the node's age, between these.
JOIN_RETRY_SECONDS = (2, 30)

_RUNNING = Reason("join_command", "running join_command there")


def booting(node: Node, case: Case) -> Verdict:
    host = case.host(node)
    if node.host in case.dead_hosts:
        return add(node, case)  # which waits: any fence there is still its predecessor's
    if verdict := undo(node, host):
        return verdict
    if host is None and case.world.traits.registers_itself:
        if verdict := recall(node, case):
            return verdict
    elif host is None or not node.joined or not (host.attached or node.admin_fence):
        return add(node, case)
    verdict = _start_daemon(node, case) or _await_daemon(node, case)
    if case.now < node.since + case.pool(node).boot_timeout:
        return verdict
    return _give_up(node, host, verdict, case)


def join_command(pool: PoolSettings, host: NewHost) -> str:
    """The site's command, told the same figures as the scheduler and the demand rules use."""
    figures = {"SLOTS": host.slots, "MEMORY": host.memory or 0, "GPUS": host.gpus}
    exports = " ".join(f"NODECTL_{name}={int(value)}" for name, value in figures.items())
    return f"export {exports}; {pool.join_command}"


def _start_daemon(node: Node, case: Case) -> Verdict | None:
    """Run `join_command` until it succeeds."""
    pool, visit = case.pool(node), visits.latest(node, Purpose.JOIN, case)
    if not pool.join_command or (visit and visit.reception is Reception.DONE):
        return None
    addition = _describe(node, node.label, case)
    if addition is None or not node.address:
        return wait(node, _slots_unknown(node, case), 2) if addition is None else None
    # While a failure is being retried, that is what there is to tell.
    reason = node.reason if node.reason.code in ("join_failed", "ssh_unusable") else _RUNNING
    if visit and visit.ended_at is None:
        return visits.await_end(node, visit, reason, case)
    if visit and visit.ended_at is not None:
        reason = Reason("join_failed", f"SSH: {visit.detail}")
        if visit.reception is Reception.UNABLE:
            reason = Reason("ssh_unusable", reason.text, Tone.ALERT)
        shortest, longest = JOIN_RETRY_SECONDS
        pause = min(longest, max(shortest, (case.now - node.since) / 10))
        if case.now < visit.ended_at + pause:
            return wait(node, reason, visit.ended_at + pause - case.now)
    command = join_command(pool, addition)
    return visits.begin(node, Purpose.JOIN, pool.join_timeout, reason, case, command)


def _await_daemon(node: Node, case: Case) -> Verdict:
    report = case.books.reports.get(node.instance_id or "")
    clues = [report.start_problem if report else None, case.world.head_warning]
    text = "; ".join(filter(None, ["waiting for the scheduler to hear from it", *clues]))
    return poll(node, Reason("awaiting_daemon", text, Tone.ROUTINE), case.now)


def _give_up(node: Node, host: Host | None, otherwise: Verdict, case: Case) -> Verdict:
    limit = format_duration(case.pool(node).boot_timeout)
    text = f"the scheduler has not heard from it in {limit}"
    older_than_ledger = (node.launched_at or 0) < int(case.books.created_at)
    unaccounted = host is None and not node.address
    if idleness.in_use_unheard(node, case) or older_than_ledger or unaccounted:
        reason = Reason("boot_overdue", f"{text}; it may be in use, so it stays", Tone.ALERT)
        return replace(otherwise, node=replace(node, reason=reason))
    if not idleness.intake_current(case):
        reason = Reason("intake_behind", f"{text}; word of a login may be waiting in the queue")
        return replace(otherwise, node=replace(node, reason=reason))
    text += f"; its last step: {otherwise.node.reason.text}"
    if idleness.current_report(node, case) is None:
        text += "; no watcher has reported"
    reason = Reason("boot_timeout", text, Tone.ALERT)
    return postponed(node, case) or retire(node, host, Cause.BOOT_TIMEOUT, reason, case)


def recall(node: Node, case: Case) -> Verdict | None:
    """A daemon registers its host only once, so one that runs unregistered must be asked again."""
    if node.id in case.census.ambiguous:
        return add(node, case)
    if not node.address or not (node.joined or case.now > node.since + REGISTRATION_SECONDS):
        return None
    answer = case.world.answers.get(node.label)
    if answer is None:
        return Verdict(node, Step.PROBE)
    if answer is not Answer.ANSWERS:
        return None
    reason = Reason("recalling", "its daemon runs, but is not registered; asking it to register")
    addition = NewHost(node.label, address=node.address)
    return Verdict(replace(node, reason=reason), Step.ADD, addition=addition)


def add(node: Node, case: Case) -> Verdict:
    instance = case.world.cloud.instances[node.instance_id or ""]
    name = node.host or case.world.names.get(instance.id)
    if hosts := case.census.ambiguous.get(node.id):
        text = f"cannot tell whether it is {' or '.join(hosts)}; remove the wrong host or name"
        return wait(node, Reason("ambiguous", text, Tone.ALERT))
    if node.host is None and (doubtful := case.unidentified_host(node)):
        text = f"{doubtful} cannot be looked up just now, and might be this instance"
        return _await_name(node, f"{text}; if it is not, list it in static_hosts", case)
    if name is None:
        text = f"{instance.name or instance.address} does not resolve on the head"
        if not instance.address and not instance.name:
            text = "EC2 lists no address for it"
        return _await_name(node, text, case)
    if why := case.census.off_limits(name, None):
        return wait(node, Reason("static", f"it is not added as {name}: {why}", Tone.ALERT))
    holder = case.dead_hosts.get(name) or case.live_hosts.get(name, node)
    if holder.id != node.id:
        text = f"its name is not yet clear of {holder.instance_id or 'an earlier host'}"
        return poll(node, Reason("awaiting_predecessor", text), case.now)
    addition = _describe(node, name, case)
    if addition is None:
        return wait(node, _slots_unknown(node, case))
    reason = Reason("adding", "adding it to the scheduler")
    return Verdict(replace(node, host=name, reason=reason), Step.ADD, addition=addition)


def _await_name(node: Node, why: str, case: Case) -> Verdict:
    if case.now > node.since + case.pool(node).boot_timeout:
        return wait(node, Reason("boot_overdue", why, Tone.ALERT))
    return poll(node, Reason("awaiting_name", why), case.now)


def _describe(node: Node, name: str, case: Case) -> NewHost | None:
    """None if its number of slots is not known."""
    instance, pool = case.world.cloud.instances[node.instance_id or ""], case.pool(node)
    slots = {"vcpus": instance.vcpus, "cores": instance.cores}.get(str(pool.slots), pool.slots)
    if not isinstance(slots, int):
        return None
    return NewHost(
        *(name, slots, pool.hostgroup, pool.queues, pool.submit_host, node.address),
        reused=not node.joined,
        memory=instance.memory,
        gpus=instance.gpus,
    )


def _slots_unknown(node: Node, case: Case) -> Reason:
    slots = case.pool(node).slots
    text = f"EC2 does not give its {slots}; set slots to a number in [pool:{node.pool}]"
    return Reason("slots_unknown", text, Tone.ALERT)
