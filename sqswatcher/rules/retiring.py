"""The rules for a node on its way out: fence, read again, detach, terminate.

Each verdict rests on a read taken after the previous step, so a job that lands just before the
fence is seen, and a restart at any point carries on from what is really there.
"""

from dataclasses import replace

from nodecore.durations import format_duration
from schedulers.values import Eviction, Host
from sqswatcher.rules import idleness, intent, notices, silence, visits
from sqswatcher.rules.capacity import SETTLE_SECONDS, in_doubt
from sqswatcher.rules.intent import Intent
from sqswatcher.rules.node import (
    NOTICE_TEXTS,
    Cause,
    Node,
    Reason,
    State,
    Step,
    Termination,
    Tone,
)
from sqswatcher.rules.results import refused
from sqswatcher.rules.verdict import (
    SETTLING,
    Case,
    Verdict,
    describe_eviction,
    describe_work,
    fence,
    poll,
    wait,
)
from sqswatcher.rules.world import Answer

_UNMATCHED = Reason(
    "unmatched",
    "it is matched to no scheduler host, so nothing shows that it is empty;"
    " --terminate --force overrides this",
    Tone.ALERT,
)
_RELEASED = Reason("hook_completed", "it is ready to go; completing its lifecycle hook")


def warned(node: Node, case: Case) -> Verdict:
    """For a node in service that has a notice from AWS."""
    cause = node.notice.cause if node.notice else Cause.AWS
    return Verdict(node.moved(State.DRAINING, Reason(cause.value, NOTICE_TEXTS[cause]), case.now))


def draining(node: Node, case: Case) -> Verdict:
    """Also the rule for a drained node, which must stay fenced and empty."""
    host = case.host(node)
    if verdict := intent.reconsider(node, host, case):
        return verdict
    aim = intent.of(node, case)
    busy = node.moved(State.DRAINING, node.reason, case.now)
    if host is None:
        if not (intent.may_go_unseen(node, case) if aim.terminate else node.notice):
            return wait(busy, _UNMATCHED)
    elif host.open_gates:
        return fence(node, host)
    elif _rests_on_silence(node, host, aim, case):
        if verdict := silence.unless_lost(busy, host, case):
            return verdict
        if host.jobs:
            return _terminate_first(busy, host, case)
    elif not host.empty:
        return _await_jobs(busy, host, aim, case)
    if node.id in case.books.unsettled:
        return wait(node, SETTLING, 1)
    if not aim.terminate:
        return Verdict(node.without_deadline().moved(State.DRAINED, aim.parked, case.now))
    if host and (verdict := _await_durable_fence(busy, case)):
        return verdict
    reason = Reason("empty", "it is fenced and empty")
    return Verdict(busy.moved(State.TERMINATING, reason, case.now))


def terminating(node: Node, case: Case) -> Verdict:
    host, hooked = case.host(node), notices.held_by_our_hook(node, case.world)
    if node.termination and (verdict := _await_reply(node, node.termination, case, hooked=hooked)):
        return verdict
    if verdict := intent.reconsider(node, host, case):
        return verdict
    aim = intent.of(node, case)
    if verdict := _unless_clear(node, host, aim, case):
        return verdict
    # A host that still has jobs is not detached: that could requeue them while they yet run.
    if host and host.empty and (host.attached or not node.detached):
        return Verdict(node, Step.DETACH)
    failed_boot = node.order and node.order.cause is Cause.BOOT_TIMEOUT
    if failed_boot and (verdict := visits.save_console(node, case)):
        return verdict
    if not (host and host.jobs) and (verdict := _say_farewell(node, aim, case)):
        return verdict
    if hooked:
        return replace(poll(node, _RELEASED, case.now), step=Step.RELEASE)
    if aim.left_to_aws:
        return poll(node, Reason("awaiting_end", "waiting for AWS to end it"), case.now)
    if failed_boot and _would_relaunch(node, case):
        text = "waiting for its group's launches to stop, or it would only be replaced"
        return poll(node, Reason("awaiting_breaker", text), case.now)
    if not case.capacity.may_call(node):
        reason = Reason("queued", "waiting for earlier terminate calls", Tone.ROUTINE)
        return wait(node, reason, 2)
    call = Termination(case.now, decrement=case.capacity.terminate(node))
    capacity = "lowering" if call.decrement else "keeping"
    reason = Reason("terminating", f"asking AWS to terminate it, {capacity} the desired capacity")
    return Verdict(replace(node, termination=call, reason=reason), Step.TERMINATE)


def _would_relaunch(node: Node, case: Case) -> bool:
    record = case.books.pools.get(node.pool or "")
    tripped = record and record.breaker and case.now < record.breaker.trial_at
    launching = not case.world.cloud.groups[node.pool or ""].launch_suspended
    return bool(tripped and launching and case.capacity.would_be_replaced(node))


def _await_reply(node: Node, call: Termination, case: Case, *, hooked: bool) -> Verdict | None:
    """None if the call is known to have done nothing."""
    host = case.host(node)
    if hooked and host and host.open_gates:
        return None  # someone has put it back in service, and the hook lets us drain it again
    if hooked:
        node = replace(node, termination=replace(call, accepted=True))
        # A node that was cut off may have come back since the call, with its jobs.
        if host and (verdict := _unless_clear(node, host, intent.of(node, case), case)):
            return verdict
        return replace(poll(node, _RELEASED, case.now), step=Step.RELEASE)
    if call.accepted:
        if case.now > call.asked_at + max(60, case.settings.cluster.dead_after):
            cause = "it accepted the call, but the instance runs on"
            return Verdict(refused(node, cause, case.now))
        return poll(node, Reason("terminate_accepted", "AWS is terminating it"), case.now)
    if in_doubt(node, case.world):
        return wait(node, node.reason, max(0.1, min(2, call.asked_at + SETTLE_SECONDS - case.now)))
    return None


def _rests_on_silence(node: Node, host: Host, aim: Intent, case: Case) -> bool:
    """Whether only the evidence that it is lost could justify terminating it."""
    if not aim.terminate or aim.forced:
        return False
    return aim.for_silence or (bool(host.jobs) and silence.overdue(node, case))


def _unless_clear(node: Node, host: Host | None, aim: Intent, case: Case) -> Verdict | None:
    """Go back to draining, unless the latest read still permits the end."""
    reason = Reason("not_empty", "it is no longer fenced and empty")
    if not aim.terminate:
        reason = aim.parked
    elif host is None:
        if intent.may_go_unseen(node, case):
            return None
    elif host.fenced and _rests_on_silence(node, host, aim, case):
        verdict = silence.unless_lost(node, host, case)
        if verdict is None or verdict.node.reason.code == "awaiting_witnesses" or verdict.step:
            return verdict
        reason = verdict.node.reason
    elif host.fenced and aim.forced and host.jobs:
        answer = case.world.answers.get(host.name)
        if answer is None:
            return Verdict(node, Step.PROBE)
        if not host.reachable or answer is not Answer.ANSWERS:
            return None
        reason = Reason("answers", "it answers after all, so its jobs can be moved first")
    elif host.fenced and (host.empty or aim.forced):
        return None
    node = replace(node, detached=False, termination=None)
    return Verdict(node.moved(State.DRAINING, reason, case.now))


def _say_farewell(node: Node, aim: Intent, case: Case) -> Verdict | None:
    host = case.host(node)
    may_keep = bool(host and host.reachable) and not (aim.forced or aim.left_to_aws)
    if verdict := visits.farewell(node, case, may_keep=may_keep):
        return verdict
    report = idleness.current_report(node, case)
    if report and report.logins and aim.yields_to_logins:
        text = "waiting to see whether the session there is ours"
        return wait(node, Reason("awaiting_logout", text, Tone.ROUTINE), 1)
    return None


def _await_durable_fence(node: Node, case: Case) -> Verdict | None:
    """Some masters forget their latest changes if they crash. Only a later read is proof."""
    delay = case.world.traits.fence_durable_seconds
    fenced_at = case.now if node.fenced_at is None else node.fenced_at
    if not delay or case.world.scheduler_read_at >= fenced_at + delay:
        return None
    reason = Reason("confirming", "fenced and empty; waiting to read that back", Tone.ROUTINE)
    left = max(0.1, fenced_at + delay - case.now)
    return wait(replace(node, fenced_at=fenced_at), reason, left)


def _await_jobs(node: Node, host: Host, aim: Intent, case: Case) -> Verdict:
    work = describe_work(host)
    reservations = host.reservations if case.world.traits.cancels_reservations else ()
    if aim.forced and aim.left_to_aws and not (host.jobs or reservations):
        reason = Reason("reserved", f"its time is up, though {work} names it")
        return Verdict(node.moved(State.TERMINATING, reason, case.now))
    if not aim.forced and host.jobs and silence.overdue(node, case):
        return silence.spare(node, host, "it is kept for an operator or a user")
    if not aim.forced or not (host.jobs or reservations):
        text = f"{aim.preamble}fenced; waiting for {work} to end"
        if aim.doubted:
            return poll(node, aim.parked, case.now)
        if aim.evict_at is None or aim.forced:
            return poll(node, Reason("awaiting_jobs", text), case.now)
        left = aim.evict_at - case.now
        return wait(node, Reason("awaiting_jobs", f"{text}, {format_duration(left)} more"), left)
    eviction = Eviction(host.name, host.jobs, reservations)
    answer = case.world.answers.get(host.name)
    if answer is None:
        return Verdict(node, Step.PROBE, eviction)
    if host.reachable and answer is Answer.ANSWERS:
        text = f"{describe_eviction(eviction)}, because {node.eviction_cause}"
        return Verdict(replace(node, reason=Reason("evicting", text)), Step.EVICT, eviction)
    if aim.terminate:
        return _terminate_first(node, host, case)
    text = f"it does not answer, so {work} may still run; only --terminate can move them safely"
    return wait(node, Reason("evict_unsafe", text, Tone.ALERT))


def _terminate_first(node: Node, host: Host, case: Case) -> Verdict:
    """A job on a host that is merely cut off runs on, so a requeue now could run it twice."""
    text = f"it does not answer, so it is terminated before {describe_work(host)} can move"
    return Verdict(node.moved(State.TERMINATING, Reason("unreachable", text), case.now))
