from dataclasses import replace

import pytest

from schedulers.backlog import Need, Resources
from schedulers.values import Job
from sqswatcher.rules.growth.records import Breaker, PoolRecord
from sqswatcher.rules.node import Cause, Order, Silence, State, Step, Termination
from sqswatcher.rules.world import FailedLaunch, Member, Shape
from tests.unit.scene import CLOSED, LAUNCHED, NOW, Scene

ONE = Need(Resources(slots=1))
WHOLE = Need(Resources(slots=4))
JOB = (Job("90", "alice", LAUNCHED + 9),)
FAILED_BOOT = {"state": State.DRAINING, "order": Order(Cause.BOOT_TIMEOUT, terminate=True)}


def wide(nodes):
    return Need(Resources(slots=1), nodes, min_nodes=nodes, max_nodes=nodes)


def desired(scene):
    return scene.plan().pools[0].desired


def reasons(scene):
    return [(request.tasks, reason.code) for request, reason in scene.plan().outlook.explain()]


@pytest.mark.parametrize(
    ("need", "tasks", "nodes"),
    [
        (ONE, 9, 3),
        (Need(Resources(slots=3)), 4, 4),
        (Need(Resources(1, memory=3000)), 5, 3),
        (ONE._replace(exclusive=True), 3, 3),
        (wide(3), 4, 3),
        (wide(3), 5, 6),
        (Need(Resources(slots=1), parts=10), 2, 5),
        (Need(Resources(slots=1), parts=4, min_nodes=3), 1, 3),
        (Need(Resources(slots=1), 2, per_node=Resources(memory=5000), min_nodes=2), 2, 4),
        (ONE, 10**9, 10),
        (wide(4), 99, 8),
        (wide(11), 1, None),
        (Need(Resources(slots=1), parts=10, max_nodes=2), 1, None),
        (Need(Resources(1, gpus=1)), 1, None),
        (ONE._replace(least_memory=9000), 1, None),
        (ONE._replace(wants=(("partition gpu",),)), 1, None),
    ],
)
def test_jobs_are_fitted_node_by_node_and_whole_within_max_size(need, tasks, nodes):
    assert desired(Scene().wait(need, tasks=tasks)) == nodes


def test_jobs_go_onto_free_then_booting_then_new_nodes():
    scene = Scene().add(1).add(2, state=State.BOOTING, since=NOW).host(2, reachable=False)
    scene.host(1, jobs=JOB).wait(ONE, tasks=8, rooms={1: 3})

    assert reasons(scene) == [(3, "fits"), (4, "awaiting_nodes"), (1, "launching")]
    assert desired(scene) == 3


def test_only_as_many_jobs_count_as_there_are_licences():
    scene = Scene().wait(WHOLE._replace(licences=(("x", 1),)), tasks=100, licences={"x": 2})

    assert (desired(scene), reasons(scene)) == (2, [(2, "launching"), (98, "licence")])


@pytest.mark.parametrize(
    ("node", "host"),
    [
        ({}, {"gates": CLOSED}),
        ({"silence": Silence(NOW - 300)}, {"reachable": False}),
        ({"state": State.DRAINED, "order": Order(Cause.OPERATOR, False)}, {"gates": CLOSED}),
        ({}, {"problem": "unreadable"}),
    ],
)
def test_a_fenced_or_broken_node_is_not_capacity(node, host):
    assert desired(Scene().add(tallied=True, **node).host(**host).wait(ONE)) == 2


def test_launches_that_were_asked_for_are_not_asked_for_again_even_on_a_stale_read():
    scene = Scene().wait(WHOLE, tasks=2)
    assert scene.run(1).pools[0].desired == 2
    assert desired(scene) is None

    scene.desired = 2
    scene.run(60)

    assert desired(scene) is None


def test_capacity_is_not_raised_while_a_terminate_call_is_unresolved():
    leaving = {"state": State.TERMINATING, "order": Order(Cause.OPERATOR, True)}
    scene = Scene().add(**leaving, termination=Termination(NOW - 1, True)).wait(ONE)

    assert desired(scene) is None


def test_capacity_is_not_raised_from_a_read_of_the_group_that_predates_a_nodes_end():
    leaving = {"state": State.TERMINATING, "order": Order(Cause.OPERATOR, True)}
    scene = Scene().add(**leaving, termination=Termination(NOW - 1, True, accepted=True))

    assert desired(scene.instance(state="terminated").wait(ONE)) is None


def test_a_surplus_and_weights_are_allowed_for():
    scene = Scene().add().host(jobs=JOB)
    scene.world["shapes"] = {"compute": Shape(4, 2, 8192, weight=2)}
    scene.members[1], scene.desired = Member("compute", weight=2), 0

    assert desired(scene.wait(ONE, rooms={1: 0})) == 4


def test_a_node_that_is_retiring_for_idleness_is_called_back_rather_than_replaced():
    retiring = {"state": State.DRAINING, "order": Order(Cause.IDLE, True), "fence": ("all.q",)}
    scene = Scene().add(**retiring).host(gates=CLOSED).wait(ONE)

    assert (desired(scene), scene.settle()) == (None, Step.UNFENCE)
    assert desired(scene) is None


def test_a_job_beside_an_idle_node_bars_the_pool_and_is_later_tried_singly():
    scene = Scene().add().wait(ONE, tasks=4)
    assert scene.run(121).verdicts[0].node.reason.code == "needed"
    scene.run()
    assert scene.run().verdicts[0].step is Step.FENCE

    scene.nodes, scene.hosts, scene.members = {}, {}, {}
    scene.wait(ONE, tasks=40)
    assert (desired(scene), reasons(scene)) == (None, [(40, "stalled")])
    scene.run(1200)
    assert desired(scene) == 1


def test_a_job_that_does_not_start_in_a_busy_hosts_room_gets_a_node():
    scene = Scene().add().host(jobs=JOB).wait(ONE, rooms={1: 3})
    assert scene.run(121).pools[0].desired is None
    scene.run()

    assert desired(scene) == 2


def test_idle_nodes_wait_for_a_wide_jobs_busy_ones_only_up_to_the_limit():
    scene = Scene().add(1).add(2).host(2, jobs=JOB).wait(wide(2), rooms={2: 0})
    scene.group["maximum"] = 2

    assert scene.run(1800).outlook.kept == {1: "1"}
    assert scene.outcome() is Step.FENCE
    assert reasons(scene) == [(1, "max_size")]


def test_a_failure_from_before_our_request_is_no_setback_and_a_later_one_withdraws_it():
    scene = Scene().wait(ONE)
    scene.run(10)
    scene.desired, scene.group["failed_launch"] = 1, FailedLaunch("no capacity", age_seconds=60)
    assert reasons(scene) == [(1, "awaiting_nodes")]

    scene.group["failed_launch"] = FailedLaunch("no capacity", age_seconds=5)

    assert (desired(scene), reasons(scene)) == (0, [(1, "launch_failed")])


def test_launches_that_an_administrator_asked_for_are_never_withdrawn():
    scene = Scene()
    scene.desired, scene.group["failed_launch"] = 5, FailedLaunch("no capacity", age_seconds=5)

    assert desired(scene) is None


def test_stragglers_from_a_batch_that_booted_do_not_open_the_breaker():
    scene = Scene().add(1)
    for n in (2, 3, 4):
        scene.add(n, **FAILED_BOOT)
    assert scene.plan().pools[0].suspend is None

    del scene.nodes[1], scene.members[1]

    assert scene.plan().pools[0].suspend is True


def test_an_open_breaker_allows_one_trial_whose_outcome_closes_or_renews_it():
    def half_open():
        scene = Scene()
        scene.books["pools"] = {"compute": PoolRecord(failures=3, breaker=Breaker(1, NOW - 1))}
        return scene

    assert desired(half_open().wait(ONE, tasks=99)) == 1
    assert half_open().add().plan().pools[0].record.breaker is None
    renewed = half_open().add(**FAILED_BOOT).plan().pools[0]
    assert (renewed.record.breaker, renewed.suspend) == (Breaker(2, NOW + 3600), True)


def test_only_our_own_suspension_of_launches_is_lifted():
    scene = Scene().wait(ONE)
    scene.group["launch_suspended"] = True
    assert (scene.plan().pools[0].suspend, reasons(scene)) == (None, [(1, "launch_suspended")])

    scene.books["pools"] = {"compute": replace(PoolRecord(), suspended=True)}

    assert scene.plan().pools[0].suspend is False


@pytest.mark.parametrize(
    ("node", "host"), [({}, {"gates": CLOSED}), ({"state": State.BOOTING}, {"attached": False})]
)
def test_a_node_that_never_comes_to_take_jobs_is_awaited_and_then_counts_as_a_failure(node, host):
    scene = Scene().add(since=NOW, **node).host(**host).wait(ONE)
    assert scene.run(900).pools[0].desired is None

    verdict = scene.plan().pools[0]

    assert (verdict.record.failures, verdict.desired) == (1, 2)


def test_one_node_that_gets_other_work_does_not_hide_a_stall():
    scene = Scene().add(1).add(2)
    for rooms in ({}, {1: 0}, {}):
        scene.wait(WHOLE, tasks=2, rooms=rooms).run(121)

    assert reasons(scene) == [(2, "stalled")]


def test_a_bar_outlasts_the_owners_other_jobs_and_its_trial_avoids_the_node_that_failed():
    scene = Scene().add(1).add(2).wait(WHOLE, tasks=9, rooms={2: 0})
    scene.minimum, scene.group["maximum"] = 2, 2
    scene.run(121)
    scene.run()
    scene.host(2, jobs=JOB).group["maximum"] = 10
    assert scene.run(1200).pools[0].desired is None

    assert desired(scene) == 3


def test_a_reserved_node_is_not_waited_beside_for_ever():
    scene = Scene().add().host(reservations=("r",)).wait(ONE)
    scene.run(121)
    scene.run()

    assert desired(scene) == 2


def test_a_job_that_spans_nodes_gets_the_breakers_trial_too():
    scene = Scene().wait(wide(2))
    scene.books["pools"] = {"compute": PoolRecord(failures=3, breaker=Breaker(1, NOW - 1))}

    assert desired(scene) == 1


def test_an_open_breaker_withdraws_the_replacements_of_nodes_that_died():
    scene = Scene()
    scene.books["pools"] = {"compute": PoolRecord(breaker=Breaker(1, NOW + 9), suspended=True)}
    scene.desired, scene.minimum, scene.group["launch_suspended"] = 10, 1, True

    assert desired(scene) == 1


def test_a_failed_read_of_the_waiting_jobs_lets_no_needed_node_go():
    scene = Scene().add(idle_since=NOW - 700).wait(ONE)
    scene.run()
    scene.world["backlog"] = None

    assert scene.outcome() == "needed"


def test_licences_without_limit_limit_nothing():
    need = WHOLE._replace(licences=(("x", 1),))

    assert desired(Scene().wait(need, tasks=2, licences={"x": float("inf")})) == 2
