from dataclasses import replace

import pytest

from schedulers.values import Gate, Job, Traits
from sqswatcher.rules import results
from sqswatcher.rules.node import TRANSITIONS, Cause, Hold, Order, Reason, State, Step, Termination
from sqswatcher.rules.world import Answer, Member
from tests.unit.scene import CLOSED, NOW, Scene

IDLE = Order(Cause.IDLE, terminate=True)
ASKED = Order(Cause.OPERATOR, terminate=True)


def detached(count=1, order=ASKED, **node):
    scene = Scene()
    for n in range(1, count + 1):
        scene.add(n, state=State.TERMINATING, order=order, detached=True, placement={}, **node)
        scene.host(n, attached=False, gates={})
    return scene


def test_a_long_idle_node_is_fenced_with_the_intent_on_record():
    verdict = Scene().add().verdict()

    assert (verdict.step, verdict.node.state) == (Step.FENCE, State.DRAINING)
    assert verdict.node.fence == ("all.q",)


def test_the_next_look_is_at_the_idle_limit():
    assert Scene().add(idle_since=NOW - 590).verdict().look_again == 10


def test_time_that_nobody_watched_is_neither_idle_nor_boot_time():
    scene = Scene().add(1).add(2, state=State.BOOTING, since=NOW - 3700).host(2, reachable=False)
    scene.books["observed_at"] = NOW - 3600

    assert (scene.outcome(1), scene.outcome(2)) == ("idle", "awaiting_daemon")


@pytest.mark.parametrize(
    ("report", "intake_since", "outcome"),
    [
        ({"quiet": 30}, 0, "idle"),
        ({"jobs": 1}, 0, "busy"),
        ({"logins": 1, "ago": 599}, 0, "logged_in"),
        ({"logins": 1, "ago": 601}, 0, Step.FENCE),
        ({"logins": 1, "ago": 3600}, NOW - 5, "logged_in"),
    ],
)
def test_a_watchers_word_lapses_only_after_silence_that_we_could_hear(
    report, intake_since, outcome
):
    scene = Scene().add().report(**report)
    scene.books["intake_since"] = intake_since

    assert scene.outcome() == outcome


def test_a_short_dead_after_does_not_lapse_a_watcher_between_heartbeats():
    assert Scene(dead_after="5s").add().report(hold=True, ago=50).outcome() == "hold_file"


@pytest.mark.parametrize(
    ("host", "outcome"),
    [
        ({"problem": "garbled"}, "unreadable"),
        ({"reachable": False}, "unreachable"),
        ({"reservations": ("1",)}, "busy"),
        ({"attached": False, "gates": {}}, "admin_fence"),
    ],
)
def test_a_doubtful_or_claimed_host_is_not_idle(host, outcome):
    assert Scene().add().host(**host).outcome() == outcome


def test_fenced_nodes_do_not_count_towards_min_size():
    scene = Scene().add(1).add(2).host(2, gates=CLOSED)
    scene.minimum = 1

    assert scene.outcome(1) == "min_size"


def test_a_queue_created_after_the_fence_is_fenced_too():
    scene = Scene().add(state=State.DRAINING, order=IDLE, fence=("all.q",))
    scene.host(gates=CLOSED | {"new.q": Gate.OPEN})

    assert (scene.outcome(), scene.verdict().node.fence) == (Step.FENCE, ("all.q", "new.q"))


def test_a_gate_seen_open_is_no_longer_ours_to_lift():
    assert Scene().add(fence=("all.q",), idle_since=NOW).plan().books.nodes[1].fence == ()


def test_a_job_on_a_detached_host_stops_the_terminate_call():
    verdict = detached().host(jobs=(Job("7", "alice", 1),)).verdict()

    assert (verdict.step, verdict.node.state) == (None, State.DRAINING)


@pytest.mark.parametrize(
    ("minimum", "desired", "decrements"),
    [(0, 3, [True] * 3), (2, 3, [True, False, False]), (0, 2, [False, True, True])],
)
def test_capacity_is_not_lowered_at_min_size_or_with_a_surplus(minimum, desired, decrements):
    scene = detached(3)
    scene.minimum, scene.desired = minimum, desired

    assert [v.node.termination.decrement for v in scene.plan().verdicts] == decrements


def test_an_idle_node_stays_if_the_group_has_shrunk_to_its_minimum_meanwhile():
    scene = detached(order=IDLE)
    scene.minimum = 1

    assert scene.verdict().node.state is State.ACTIVE


def test_no_call_is_made_in_a_pool_while_anothers_result_is_unknown():
    scene = detached(2)
    scene.nodes[1] = replace(scene.nodes[1], termination=Termination(NOW - 5, decrement=True))

    assert [verdict.step for verdict in scene.plan().verdicts] == [None, None]


def test_a_repeat_does_not_decrement_again_when_only_the_members_list_is_stale():
    scene = detached(termination=Termination(NOW - 20, decrement=True))
    scene.desired = 0

    assert scene.verdict().node.termination == Termination(NOW, decrement=False)


@pytest.mark.parametrize(
    ("lifecycle", "outcome"), [("Terminating", "awaiting_end"), ("Terminating:Wait", Step.RELEASE)]
)
def test_an_instance_that_is_already_terminating_is_not_terminated(lifecycle, outcome):
    scene = detached(termination=Termination(NOW - 20, decrement=True))
    scene.members[1] = Member("compute", lifecycle)

    assert scene.outcome() == outcome


def test_an_accepted_call_that_never_takes_effect_counts_as_refused():
    scene = detached(termination=Termination(NOW - 700, decrement=True, accepted=True))

    assert scene.outcome() == "terminate_refused"


def test_a_failed_step_backs_off_unless_an_operator_is_waiting():
    scene = Scene().add(state=State.DRAINING, order=ASKED)
    for _ in range(3):
        scene.nodes[1] = results.failed(scene.nodes[1], Step.FENCE, "denied", NOW)

    assert (scene.outcome(), scene.verdict().look_again) == ("fence_failed", 8)
    assert scene.outcome(attended=True) is Step.FENCE


def test_a_watcher_that_reports_work_turns_the_boot_deadline_into_an_alert():
    scene = Scene().add(state=State.BOOTING).host(reachable=False)
    assert scene.outcome() is Step.FENCE

    assert scene.report(jobs=1).outcome() == "boot_overdue"


def test_the_head_and_warm_pool_instances_are_not_enrolled():
    scene = Scene().add(1).add(2)
    scene.nodes.clear()
    scene.world["head"] = frozenset({"10.0.0.1"})
    scene.members[2] = Member("compute", "Warmed:Running")

    assert {node.state for node in scene.plan().books.nodes.values()} == {State.UNMANAGED}


def test_an_undeclared_transition_is_refused():
    assert set(TRANSITIONS) == set(State)
    with pytest.raises(ValueError, match="cannot go from active to terminating"):
        Scene().add().nodes[1].moved(State.TERMINATING, Reason("", ""), NOW)


def test_a_read_from_before_a_terminate_call_never_justifies_repeating_it():
    scene = detached(termination=Termination(NOW - 20, decrement=True))
    scene.world["cloud_read_at"] = NOW - 19

    assert scene.verdict().step is None


def test_the_boot_deadline_starts_when_the_host_is_added():
    scene = Scene().add(state=State.BOOTING, joined=False).host(reachable=False)
    scene.nodes[1] = results.succeeded(scene.nodes[1], Step.ADD, NOW)

    assert scene.outcome() == "awaiting_daemon"


def test_an_instance_is_not_added_while_a_working_host_that_might_be_it_cannot_be_looked_up():
    scene = Scene().add().host(name="node017")
    scene.nodes.clear()
    scene.world["names"] = {"i-1": "ip-10-0-0-1"}
    assert scene.outcome(1000) is Step.ADD

    scene.world["unresolved"] = frozenset({"node017"})
    assert scene.outcome(1000) == "awaiting_name"


@pytest.mark.parametrize("terminate", [False, True])
def test_a_node_with_no_host_is_not_taken_for_fenced_and_empty(terminate):
    scene = Scene().add(state=State.DRAINING, order=Order(Cause.OPERATOR, terminate))
    scene.hosts.clear()

    assert (scene.outcome(), scene.verdict().node.state) == ("unmatched", State.DRAINING)


@pytest.mark.parametrize(("read_at", "outcome"), [(NOW - 2, "confirming"), (NOW - 1, "empty")])
def test_a_fence_that_a_crash_could_lose_must_be_read_back_late_enough(read_at, outcome):
    scene = Scene().add(state=State.DRAINING, order=IDLE, fence=("all.q",), fenced_at=NOW - 7)
    scene.world |= {"traits": Traits(1, fence_durable_seconds=6), "scheduler_read_at": read_at}

    assert scene.host(gates=CLOSED).outcome() == outcome


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(None, Step.PROBE), (Answer.SILENT, "empty"), (Answer.ANSWERS, "unmatched")],
)
def test_an_unregistered_node_goes_only_if_no_daemon_answers_there(answer, outcome):
    scene = Scene().add(state=State.DRAINING, order=ASKED, host=None, joined=False)
    scene.hosts.clear()
    scene.world["traits"] = Traits(1, registers_itself=True)
    scene.world["answers"] = {"i-1": answer} if answer else {}

    assert scene.outcome() == outcome


def test_a_node_that_is_late_to_boot_stays_while_word_of_a_login_may_be_in_the_queue():
    scene = Scene().add(state=State.BOOTING).host(reachable=False)
    scene.books["intake_until"] = None

    assert scene.outcome() == "intake_behind"


@pytest.mark.parametrize("registers_itself", [True, False])
def test_a_hold_reprieves_a_node_that_is_past_its_boot_deadline(registers_itself):
    late = {"state": State.TERMINATING, "order": Order(Cause.BOOT_TIMEOUT, True), "joined": False}
    scene = Scene().add(**late, hold=Hold("by al")).host(reachable=False, gates=CLOSED)
    scene.world |= {
        "traits": Traits(1, registers_itself),
        "answers": {"ip-10-0-0-1": Answer.REFUSES},
    }
    if registers_itself:
        del scene.hosts[1]

    assert scene.outcome() == "reprieved"


def test_standby_undoes_a_retirement_and_stops_the_boot_deadline_but_not_an_operator():
    scene = Scene().add(1, state=State.DRAINING, order=Order(Cause.IDLE, True), fence=("all.q",))
    scene.host(1, gates=CLOSED).add(2, state=State.BOOTING).host(2, reachable=False)
    scene.add(3, state=State.DRAINING, order=ASKED)
    scene.members = dict.fromkeys(scene.members, Member("compute", "Standby"))

    assert [scene.settle(n) for n in (1, 2, 3)] == [Step.UNFENCE, "standby", Step.FENCE]
    assert scene.plan().books.nodes[2].since == NOW


def test_the_time_that_a_slow_read_takes_counts_as_watched():
    scene = Scene().add()
    scene.books["observed_at"], scene.world["cloud_read_at"] = NOW - 50, NOW - 45
    assert scene.outcome() is Step.FENCE

    scene.books["observed_at"], scene.world["cloud_read_at"] = NOW - 5000, NOW - 4995
    assert scene.outcome() == "idle"


def test_a_forced_drain_is_spent_by_its_eviction_or_once_the_node_is_empty():
    forced = Order(Cause.OPERATOR, terminate=False, evict_at=NOW - 1)
    scene = Scene().add(state=State.DRAINING, order=forced, fence=("all.q",)).host(gates=CLOSED)

    assert scene.verdict().node.order.evict_at is None
    assert results.succeeded(scene.nodes[1], Step.EVICT, NOW).order.evict_at is None


def test_an_unreadable_record_of_the_schedulers_raises_an_alert_that_names_it():
    scene = Scene()
    scene.snapshot["unreadable"] = ("squeue has a row that cannot be read: 7|al",)

    (concern,) = scene.plan().concerns

    assert (concern.code, concern.text) == ("unreadable_record", scene.snapshot["unreadable"][0])
