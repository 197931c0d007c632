"""The rules for a node that is booting or active."""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.values import Host, NewHost
from sqswatcher.rules import idleness, silence, visits
from sqswatcher.rules.node import Cause, Node, Order, Reason, State, Step, Tone
from sqswatcher.rules.verdict import Case, Verdict, fence, poll, postponed, undo, wait
from sqswatcher.rules.world import Answer

# By then a node's daemon has usually registered, so one that has not is worth a probe.
REGISTRATION_SECONDS = 60


def booting(node: Node, case: Case) -> Verdict:
    host = case.host(node)
    if node.host in case.dead_hosts:
        return _join(node, case)  # which waits: any fence there is still its predecessor's
    if verdict := undo(node, host):
        return verdict
    if host is None and case.world.traits.registers_itself:
        if verdict := _recall(node, case):
            return verdict
    elif host is None or not node.joined or not (host.attached or node.admin_fence):
        return _join(node, case)
    limit = case.pool(node).boot_timeout
    if case.now < node.since + limit:
        text = "waiting for the scheduler to hear from it"
        return poll(node, Reason("awaiting_daemon", text, Tone.ROUTINE), case.now)
    text = f"the scheduler has not heard from it in {format_duration(limit)}"
    report = idleness.current_report(node, case)
    claimed = node.hold or node.admin_fence or (report and any(report.activity))
    older_than_ledger = (node.launched_at or 0) < case.books.created_at
    unaccounted = host is None and not node.address
    if claimed or older_than_ledger or unaccounted:
        text += "; it may be in use, so it stays"
        return wait(node, Reason("boot_overdue", text, Tone.ALERT))
    if verdict := postponed(node, case):
        return verdict
    return _retire(node, host, Cause.BOOT_TIMEOUT, Reason("boot_timeout", text, Tone.ALERT), case)


def active(node: Node, case: Case) -> Verdict:
    host = case.host(node)
    if verdict := undo(node, host):
        return verdict
    if host is None and case.world.traits.registers_itself:
        lost = Reason("unregistered", "the scheduler has lost it; restart its daemon", Tone.ALERT)
        return _recall(node, case) or wait(node, lost)
    if host is None:
        return _join(node, case)
    if node.silence:
        return silence.unreachable(node, case)
    if host.open_gates and not host.attached:
        # Open, so no administrator did it: the scheduler did, while it could not reach the host.
        reason = Reason("resuming", f"it is back, so it is put into service again ({host.note})")
        return Verdict(replace(node, reason=reason), Step.ADD, addition=NewHost(host.name))
    verdict = _retire_if_idle(node, host, case)
    if verdict.node.state is not State.ACTIVE:
        return verdict
    member = case.world.cloud.members[node.instance_id or ""]
    verdict = visits.greet(verdict, case)
    if verdict.step is None and member.lifecycle == "InService" and not member.protected:
        return replace(verdict, step=Step.PROTECT)
    return verdict


def _recall(node: Node, case: Case) -> Verdict | None:
    """A daemon registers its host only once, so one that runs unregistered must be asked again."""
    if node.id in case.census.ambiguous:
        return _join(node, case)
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


def _join(node: Node, case: Case) -> Verdict:
    instance = case.world.cloud.instances[node.instance_id or ""]
    pool = case.pool(node)
    name = node.host or case.world.names.get(instance.id)
    slots = {"vcpus": instance.vcpus, "cores": instance.cores}.get(str(pool.slots), pool.slots)
    if hosts := case.census.ambiguous.get(node.id):
        text = f"cannot tell whether it is {' or '.join(hosts)}; remove the wrong host or name"
        return wait(node, Reason("ambiguous", text, Tone.ALERT))
    if node.host is None and (doubtful := case.unidentified_host):
        text = f"{doubtful} cannot be looked up just now, and might be this instance"
        return poll(node, Reason("awaiting_name", text), case.now)
    if name is None:
        text = f"{instance.name or instance.address} does not resolve on the head"
        if not instance.address and not instance.name:
            text = "EC2 lists no address for it"
        if case.now > node.since + pool.boot_timeout:
            return wait(node, Reason("boot_overdue", text, Tone.ALERT))
        return poll(node, Reason("awaiting_name", text), case.now)
    if why := case.census.off_limits(name, None):
        return wait(node, Reason("static", f"it is not added as {name}: {why}", Tone.ALERT))
    holder = case.dead_hosts.get(name) or case.live_hosts.get(name, node)
    if holder.id != node.id:
        text = f"its name is not yet clear of {holder.instance_id or 'an earlier host'}"
        return poll(node, Reason("awaiting_predecessor", text), case.now)
    if not isinstance(slots, int):
        text = f"EC2 does not give its {pool.slots}; set slots to a number in [pool:{node.pool}]"
        return wait(node, Reason("slots_unknown", text, Tone.ALERT))
    reason = Reason("adding", "adding it to the scheduler")
    addition = NewHost(name, slots, pool.hostgroup, pool.queues, pool.submit_host)
    addition = replace(addition, address=node.address, reused=not node.joined)
    return Verdict(replace(node, host=name, reason=reason), Step.ADD, addition=addition)


def _retire_if_idle(node: Node, host: Host, case: Case) -> Verdict:
    if reason := idleness.obstacle(node, host, case):
        until = node.hold and node.hold.until
        return wait(node, reason, until - case.now if until else None)
    if verdict := postponed(node, case):
        return verdict
    idle, limit = idleness.idle_seconds(node, case), case.pool(node).idle_time
    text = f"idle for {format_duration(idle)}"
    if limit is None:
        return wait(node, Reason("idle", f"{text}; its pool never retires nodes", Tone.ROUTINE))
    if idle < limit:
        text += f"; may be retired in {format_duration(limit - idle)}"
        return wait(node, Reason("idle", text, Tone.ROUTINE), limit - idle)
    if not case.capacity.spare(node):
        text += f"; kept for the group's MinSize of {case.capacity.minimum(node)}"
        return wait(node, Reason("min_size", text, Tone.ROUTINE))
    return _retire(node, host, Cause.IDLE, Reason("idle_limit", text), case)


def _retire(node: Node, host: Host | None, cause: Cause, reason: Reason, case: Case) -> Verdict:
    node = node.moved(State.DRAINING, reason, case.now)
    node = replace(node, order=Order(cause, terminate=True))
    return fence(node, host) if host else Verdict(node)
