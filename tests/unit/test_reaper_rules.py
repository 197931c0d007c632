from dataclasses import replace

import pytest

from schedulers.values import Eviction, Gate, Job
from sqswatcher.rules.node import Ending, State, Step
from sqswatcher.rules.world import Answer, Instance, Member
from tests.unit.scene import CLOSED, LAUNCHED, NOW, Scene

NAME = "ip-10-0-0-1"
HEIR_LAUNCHED = LAUNCHED + 5000
OLD, NEW = Job("1", "alice", HEIR_LAUNCHED - 60), Job("2", "bob", HEIR_LAUNCHED)


def dead(*jobs, **cluster):
    scene = Scene(**cluster).add(fence=("all.q",)).host(jobs=jobs, gates=CLOSED)
    del scene.members[1]
    return scene.instance(state="terminated", name=None, address=None)


def with_heir(scene, *, ours=True):
    scene.instances[2] = Instance("i-2", "running", HEIR_LAUNCHED, NAME, "10.0.0.1", 4, 2)
    if ours:
        scene.members[2] = Member("compute")
    return scene


def answering(scene, answer):
    scene.world["answers"] = {NAME: answer}
    return scene


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [(Answer.SILENT, Step.EVICT), (Answer.ANSWERS, "answers"), (Answer.UNKNOWN, "probe_unknown")],
)
def test_jobs_leave_a_host_that_looks_healthy_only_if_its_port_is_silent(answer, outcome):
    assert dead(OLD).outcome() is Step.PROBE
    assert answering(dead(OLD), answer).outcome() == outcome


def test_only_jobs_from_clearly_before_the_heirs_launch_are_phantoms():
    undated = Job("3", "carol", None)

    assert with_heir(dead(OLD, NEW, undated)).verdict().eviction.jobs == (OLD,)


def test_a_slow_clock_on_the_head_does_not_make_the_heirs_jobs_phantoms():
    scene = with_heir(dead(OLD))
    scene.clock_lag = 3600

    assert scene.outcome() is Step.UNFENCE


def test_a_host_is_not_purged_under_another_clusters_instance():
    scene = answering(with_heir(dead(), ours=False), Answer.SILENT)

    assert scene.outcome() == "name_taken"


def test_with_no_earlier_instance_on_record_old_jobs_are_only_reported():
    scene = with_heir(dead(OLD))
    scene.nodes.clear()
    scene.host(gates={"all.q": Gate.OPEN})

    verdict = scene.verdict(1000)

    assert (verdict.step, verdict.node.reason.code) == (None, "jobs_predate_instance")


def test_an_instance_that_ec2_forgot_is_dead_if_a_later_one_has_its_address():
    scene = with_heir(dead(OLD))
    del scene.instances[1]

    assert scene.verdict().node.ending is Ending.REPLACED


def test_an_instance_stopped_and_started_between_passes_begins_a_new_life():
    scene = Scene().add().host(jobs=(OLD,)).instance(launched_at=HEIR_LAUNCHED)

    lives = [(v.node.state, v.node.instance_id) for v in scene.plan().verdicts]

    assert lives == [(State.REAPING, "i-1"), (State.BOOTING, "i-1")]
    assert scene.verdict().eviction.jobs == (OLD,)


def test_a_stale_read_does_not_bring_a_terminated_instance_back():
    scene = Scene().add()
    scene.nodes.clear()
    scene.hosts.clear()
    scene.books["terminated"] = {"i-1": NAME}

    assert scene.plan().books.nodes == {}


@pytest.mark.parametrize(
    ("seconds_ago", "reachable", "outcome"),
    [(599, False, "unlisted"), (601, True, "unlisted"), (601, False, "instance_vanished")],
)
def test_an_unlisted_instance_needs_both_time_and_silence(seconds_ago, reachable, outcome):
    scene = Scene().add(last_seen=NOW - seconds_ago).host(reachable=reachable)
    scene.instances.clear()

    assert answering(scene, Answer.SILENT).outcome() == outcome


def test_an_instance_taken_out_of_our_group_is_unfenced_and_let_go():
    scene = Scene().add(last_seen=NOW - 601, fence=("all.q",))
    scene.members.clear()
    assert scene.verdict().node.state is State.GONE

    assert scene.host(gates=CLOSED).outcome() is Step.UNFENCE


def test_static_hosts_are_never_reaped_even_when_their_instance_was_ours():
    assert dead(OLD, static_hosts="IP-10-0-0-?").outcome() == "static"


def test_a_host_presumed_dead_is_spared_if_it_answers_after_all():
    scene = Scene().add(state=State.REAPING, ending=Ending.PRESUMED, instance_id=None)
    scene.instances.clear()
    scene.members.clear()

    assert answering(scene, Answer.ANSWERS).outcome() == "alive"


def test_pause_stops_unattended_verdicts_but_not_the_bookkeeping():
    scene = dead(OLD)
    scene.books["paused"] = "by root"

    assert scene.plan().verdicts == ()
    assert scene.plan().books.nodes[1].state is State.REAPING
    assert scene.plan(attended=True).verdicts


def test_a_node_of_another_name_at_the_same_address_is_no_heir():
    scene = (
        dead(OLD).add(2, host="i-2").host(2, name="i-2").instance(2, name=None, address="10.0.0.1")
    )

    assert scene.outcome() is Step.EVICT
    assert scene.host(jobs=()).outcome() is Step.PURGE


def test_a_host_whose_lookup_failed_is_no_suspect():
    scene = Scene().add().host(reachable=False)
    for facts in (scene.nodes, scene.instances, scene.members):
        facts.clear()
    assert scene.plan().books.nodes[1000].state is State.SUSPECT

    scene.world["unresolved"] = frozenset({NAME})
    assert scene.plan().books.nodes[1000].state is State.UNMANAGED


def test_a_host_that_a_crashed_master_brings_back_is_reaped_again():
    scene = dead()
    scene.nodes.clear()
    scene.books["terminated"] = {"i-1": NAME}

    assert answering(scene, Answer.SILENT).verdict(1000).node.state is State.REAPING


def test_one_stale_read_after_a_long_gap_does_not_release_a_member():
    scene = Scene().add()
    scene.members.clear()
    scene.books["observed_at"] = NOW - 3600

    assert scene.outcome() == "not_member"


@pytest.mark.parametrize(
    ("ending", "fenced_in_life", "ours"),
    [
        (Ending.TERMINATED, True, True),
        (Ending.TERMINATED, False, False),
        (Ending.PRESUMED, True, False),
    ],
)
def test_only_a_surely_dead_instances_own_foreign_fence_is_ours_to_lift(
    ending, fenced_in_life, ours
):
    fences = {"admin_fence" if fenced_in_life else "fence": ("node",)}
    scene = (
        Scene().add(state=State.REAPING, ending=ending, **fences).host(gates={"node": Gate.THEIRS})
    )

    assert bool(scene.instance(state="terminated").plan().books.nodes[1].fence) is ours


def test_an_administrators_fence_outlasts_a_stop_and_start_of_its_instance():
    scene = Scene().add(admin_fence=("node",)).host(gates={"node": Gate.THEIRS})

    restarted = scene.instance(launched_at=HEIR_LAUNCHED).plan().books.nodes[1]

    assert (restarted.state, restarted.fence) == (State.REAPING, ())


def test_an_old_job_that_the_heirs_watcher_sees_is_no_phantom():
    scene = with_heir(dead(OLD)).report(2, jobs=1, job_numbers=("1",), booted_at=HEIR_LAUNCHED + 9)

    assert scene.verdict().eviction is None


@pytest.mark.parametrize(("seen", "cleared"), [(1, True), (2, False)])
def test_an_old_task_is_cleared_if_newer_ones_explain_all_that_the_watcher_sees(seen, cleared):
    tasks = replace(OLD, id="1.1"), replace(OLD, id="1.2", started_at=HEIR_LAUNCHED + 10)
    scene = with_heir(dead(*tasks))
    scene.report(2, ago=0, jobs=seen, job_numbers=("1",), booted_at=HEIR_LAUNCHED + 9)

    assert scene.verdict().eviction == (
        Eviction(NAME, tasks[:1], jobs_are_dead=True) if cleared else None
    )


@pytest.mark.parametrize(
    ("jobs", "unasked", "named"),
    [((OLD,), *["machine_answers"] * 2), ((), "answers", "presumed_dead")],
)
def test_a_refused_probe_keeps_a_host_that_ec2_does_not_vouch_for(jobs, unasked, named):
    scene = Scene(managed_hosts="ip-*").add(state=State.SUSPECT, instance_id=None)
    answering(scene, Answer.REFUSES).host(reachable=False, jobs=jobs)
    del scene.instances[1], scene.members[1]

    assert scene.outcome() == unasked
    assert scene.outcome(only=lambda _: True, reap_only=True) == named


def test_an_heir_leaves_the_fence_alone_while_its_predecessors_jobs_are_cleared():
    scene = with_heir(dead(OLD)).host(gates={"node": Gate.OURS})

    assert (scene.outcome(1), scene.outcome(1000)) == (Step.EVICT, "awaiting_predecessor")


def test_a_host_is_not_purged_until_its_evicted_jobs_have_settled():
    scene = dead()
    scene.books["unsettled"] = frozenset({1})

    assert scene.outcome() == "settling"


def test_a_new_instance_that_is_both_unlisted_and_cut_off_keeps_its_jobs():
    scene = answering(dead(NEW), Answer.SILENT).report(2, jobs=1, job_numbers=("2",))
    scene.members[2] = Member("compute")
    assert scene.outcome() == "answers"

    scene.nodes.clear()
    scene.books["terminated"] = {"i-1": NAME}  # purged, and then registered by the new instance
    assert [node.state for node in scene.plan().books.nodes.values()] == [State.UNMANAGED]
