"""The alerts for unused instances and waiting jobs, and for bugs in the rules."""

from dataclasses import replace
from unittest import mock

import pytest

from schedulers.backlog import DEPENDENT, HELD, Need, Resources, not_understood
from schedulers.values import Job
from sqswatcher.rules.node import Cause, Hold, Order, State, Step
from sqswatcher.rules.overdue.waiting import MOST_JOBS
from sqswatcher.rules.world import HeldJob, Member
from tests.unit.scene import CLOSED, LAUNCHED, NOW, Scene

ONE = Need(Resources(slots=1))
JOB = Job("7", "alice", LAUNCHED + 9)
UNUSED_SECONDS = 600 + 3600
PARKED = {"state": State.DRAINED, "order": Order(Cause.OPERATOR, False), "fence": ("all.q",)}


def after(scene, seconds):
    scene.run(seconds)
    plan = scene.plan()
    return [*plan.overdue, *(plan.overdue_jobs or ())]


def test_an_unused_node_is_reported_after_its_idle_time_and_alert_after_and_not_before():
    scene = Scene({"price": "3"}).add(**PARKED).host(gates=CLOSED)
    assert after(scene, UNUSED_SECONDS) == []

    (alert,) = after(scene, 1)

    assert (alert.code, alert.subject) == ("unused_node", "ip-10-0-0-1")
    assert "no job for 1h10m, which has cost about 3.50: fenced and empty" in alert.text
    assert alert.text.endswith("nodectl drain --terminate ip-10-0-0-1")


@pytest.mark.parametrize("state", [State.ACTIVE, State.BOOTING, State.TERMINATING])
def test_no_state_and_no_missing_record_hides_an_unused_instance(state):
    scene = Scene().add(state=state, hold=Hold("by al")).add(2)
    scene.books["terminated"] = {"i-2": None}  # as a bug might have it
    del scene.nodes[2], scene.hosts[2]

    assert [alert.subject for alert in after(scene, 9999)] == ["ip-10-0-0-1", "i-2"]


def test_a_job_restarts_the_wait_unless_it_is_completing_or_from_an_earlier_instance():
    for job, alerts in [
        (JOB, 0),
        (replace(JOB, completing=True), 1),
        (replace(JOB, started_at=LAUNCHED - 9), 1),
    ]:
        scene = Scene().add(hold=Hold("by al"))
        scene.run(UNUSED_SECONDS)
        scene.host(jobs=(job,)).run(1)
        scene.host(jobs=())

        assert len(after(scene, 1)) == alerts


def test_a_reserved_node_is_not_advised_to_drain_since_the_drain_would_wait_for_the_reservation():
    (alert,) = after(Scene().add().host(reservations=("course",)), 9999)

    assert "kept for reservation course. If it is not wanted, take it out" in alert.text


def test_what_is_meant_to_stay_is_not_reported():
    held, static = Scene().add(hold=Hold("by al", NOW + 99999)), Scene(static_hosts="ip-*").add()
    warm, never = Scene().add(), Scene({"idle_time": "never"}).add()
    warm.members[1] = Member("compute", "Warmed:Running")
    off = Scene(alert_after="never").add(hold=Hold("by al"))

    assert [after(scene, 9999) for scene in (held, static, warm, never, off)] == [[]] * 5


def test_only_as_many_as_min_size_needs_are_exempt_and_those_that_serve_come_first():
    scene = Scene().add(1, **PARKED).host(1, gates=CLOSED).add(2).add(3).host(3, jobs=(JOB,))
    scene.minimum = 2

    assert [alert.subject for alert in after(scene, 9999)] == ["ip-10-0-0-1"]


def test_a_node_that_never_came_up_is_reported_even_where_nodes_never_retire():
    scene = Scene({"idle_time": "never"}).add(state=State.BOOTING, hold=Hold("by al"))
    scene.host(reachable=False)

    assert [len(after(scene, seconds)) for seconds in (900 + 3600, 1)] == [0, 1]


def test_waiting_jobs_make_one_alert_for_each_cause_and_none_if_a_node_would_not_help():
    licensed = Need(Resources(1), licences=(("solver", 1),))
    huge, strange = Need(Resources(64)), not_understood("its request")
    scene = Scene().wait(ONE, ONE, huge, strange, HELD, DEPENDENT, licensed)
    scene.group["maximum"] = 0
    assert after(scene, 3600) == []

    alerts = {alert.subject: alert.text for alert in after(scene, 1)}

    assert alerts.keys() == {
        f"waiting jobs ({c})" for c in ("max_size", "too_big", "not_understood")
    }
    assert "for a node (as have 1 more)" in alerts["waiting jobs (max_size)"]
    assert alerts["waiting jobs (too_big)"].endswith("Run: nodectl why 3")


def test_a_node_that_is_always_about_to_come_puts_the_alert_off_only_once():
    scene = Scene().wait(ONE)

    assert [len(after(scene, seconds)) for seconds in (3600 + 900, 1)] == [0, 1]


def test_a_queue_that_cannot_be_read_neither_clears_the_alert_nor_restarts_its_wait():
    scene = Scene().wait(Need(Resources(64)))
    scene.run(3601)
    backlog, scene.world["backlog"] = scene.world["backlog"], None

    assert scene.run().overdue_jobs is None

    scene.world["backlog"] = backlog
    assert len(scene.plan().overdue_jobs) == 1


def test_only_the_front_of_a_long_queue_is_timed():
    assert len(Scene().wait(*[ONE] * 2 * MOST_JOBS).plan().books.timers) == MOST_JOBS


@pytest.mark.parametrize("where", ["idleness.obstacle", "notices.heed"])
def test_a_bug_that_one_node_runs_into_is_its_alert_and_stops_no_other(where):
    def fail_for_the_first(node, *_):
        return {2: node if "heed" in where else None}[node.id]

    scene = Scene().add(1).add(2)
    scene.expects_bug = True

    with mock.patch(f"sqswatcher.rules.{where}", fail_for_the_first):
        plan = scene.plan()

    assert [verdict.step for verdict in plan.verdicts] == [None, Step.FENCE]
    ((code, subject, text),) = [(c.code, c.subject, c.text) for c in plan.concerns]
    assert (code, subject) == ("rule_failed", "ip-10-0-0-1")
    assert "KeyError(1) at test_overdue_rules.py:" in text


def test_a_bug_in_scaling_up_launches_nothing_and_the_rest_goes_on():
    scene = Scene().add().wait(Need(Resources(2), 8))
    scene.expects_bug = True

    with mock.patch("sqswatcher.rules.growth.stock.bins", side_effect=ZeroDivisionError):
        plan, alerts = scene.plan(), after(scene, 3601)

    assert (plan.verdicts[0].step, plan.pools[0].desired) == (Step.FENCE, None)
    assert [concern.code for concern in plan.concerns] == ["scaling_failed"]
    assert [alert.subject for alert in alerts] == ["waiting jobs (scaling_failed)"]


def test_a_bug_in_an_alert_or_in_one_held_job_is_reported_and_stops_nothing():
    scene = Scene().add().wait(Need(Resources(64)))
    scene.books["held_jobs"] = {JOB.id: HeldJob(JOB, None, NOW)}
    scene.expects_bug = True

    with mock.patch("sqswatcher.rules.overdue.timers.Timers.seconds", side_effect=KeyError):
        plan = scene.plan()

    failed = [c.subject for c in (*plan.concerns, *plan.overdue, *plan.overdue_jobs)]
    assert failed == ["job 7", "unused nodes", "waiting jobs"]
    assert (plan.verdicts[0].step, len(plan.bugs)) == (Step.FENCE, 3)


def test_time_in_which_nobody_watched_does_not_count_as_unused():
    scene = Scene().add(hold=Hold("by al"))
    scene.run(UNUSED_SECONDS - 100)
    scene.now += 7200

    assert [len(after(scene, seconds)) for seconds in (50, 100)] == [0, 1]


def test_an_array_whose_tasks_keep_starting_is_not_overdue():
    scene = Scene()
    scene.group["maximum"] = 0

    waits = [(9, 3000), (8, 3000), (8, 601)]
    assert [len(after(scene.wait(ONE, tasks=n), seconds)) for n, seconds in waits] == [0, 0, 1]


def test_a_node_in_standby_that_is_unreachable_with_a_job_is_reported():
    scene = Scene().add().host(jobs=(JOB,), reachable=False)
    scene.members[1] = Member("compute", "Standby")

    (alert,) = after(scene, 601)

    assert alert.code == "unreachable_with_jobs"
    assert "in Standby" in alert.text
