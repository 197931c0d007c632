from dataclasses import replace

import pytest

from schedulers.values import Job
from sqswatcher.rules.node import Cause, Hold, Order, Reboot, Silence, State, Step, Termination
from sqswatcher.rules.results import refused
from sqswatcher.rules.world import Answer, Checkup, Member, Purpose, Reception
from tests.unit.scene import CLOSED, LAUNCHED, NOW, Scene

JOB = (Job("7", "alice", LAUNCHED + 9),)
LONG = Silence(NOW - 700)
UNREACHABLE = Order(Cause.UNREACHABLE, terminate=True)


def silent(jobs=JOB, answer=Answer.SILENT, node=None, **cluster):
    scene = Scene(**cluster).add(**{"silence": LONG, "fence": ("all.q",)} | (node or {}))
    scene.world["answers"] = {"ip-10-0-0-1": answer}
    return scene.host(reachable=False, jobs=jobs, gates=CLOSED).add(2, idle_since=NOW)


def fleet(size, cut_off, silence=LONG):
    scene = Scene()
    for n in range(1, size + 1):
        scene.add(n, silence=silence if n <= cut_off else None).host(n, reachable=n > cut_off)
    return scene


def draining(scene):
    """Skip the fence, which the scene has in place already."""
    scene.nodes[1] = replace(scene.nodes[1], state=State.DRAINING, order=UNREACHABLE)
    return scene


def test_a_short_silence_changes_nothing():
    assert fleet(1, 1, Silence(NOW - 500)).settle() == "unreachable"


def test_time_that_nobody_watched_is_no_silence():
    scene = fleet(1, 1)
    scene.books["observed_at"] = NOW - 3600

    assert scene.settle() == "unreachable"


@pytest.mark.parametrize(
    ("size", "cut_off", "outcome"),
    [(2, 2, Step.FENCE), (15, 3, Step.FENCE), (14, 3, "mass_failure")],
)
def test_over_a_fifth_of_the_fleet_and_over_two_nodes_only_alerts(size, cut_off, outcome):
    scene = fleet(size, cut_off)

    assert scene.settle() == outcome
    assert [c.code for c in scene.plan().concerns] == [outcome] * (outcome == "mass_failure")


def test_the_last_nodes_to_return_from_a_mass_failure_get_their_full_time():
    scene = fleet(6, 3, Silence(NOW - 9999, True, widespread_since=NOW - 60)).host(
        3, reachable=True
    )

    assert scene.plan().books.nodes[1].silence == Silence(NOW)


def test_a_mass_failure_holds_for_its_nodes_when_the_fleet_grows_or_some_return_late():
    scene = fleet(10, 3)
    scene.run(1)
    for n in range(11, 16):
        scene.add(n)
    scene.run(700)
    assert scene.settle() == "mass_failure"

    scene.host(2, reachable=True).host(3, reachable=True).run(700)

    assert scene.settle() == "mass_failure"


def test_a_node_that_returns_in_the_hook_of_our_own_termination_keeps_its_jobs():
    called = {"state": State.TERMINATING, "order": UNREACHABLE}
    scene = silent(node=called | {"termination": Termination(NOW - 5, False, accepted=True)})
    scene.members[1] = Member("compute", "Terminating:Wait")
    assert scene.report(ago=700).outcome() is Step.RELEASE

    assert scene.host(reachable=True).settle() == "awaiting_jobs"


def test_an_empty_node_needs_no_second_witness_unless_someone_wants_it():
    assert draining(silent(jobs=())).settle() is Step.DETACH
    assert draining(silent(jobs=())).report(jobs=1).settle() == "silent_spared"
    assert draining(silent(jobs=(), node={"fence": ()})).settle() == "silent_spared"
    assert draining(silent(jobs=(), node={"hold": Hold("by al")})).settle() == "silent_spared"


def test_with_no_second_witness_a_node_with_jobs_is_spared():
    assert draining(silent()).settle() == "silent_spared"


@pytest.mark.parametrize(
    ("ago", "answer", "outcome"),
    [
        (800, Answer.SILENT, Step.TERMINATE),
        (30, Answer.SILENT, "silent_spared"),
        (800, Answer.REFUSES, "silent_spared"),
        (800, Answer.ANSWERS, "silent_spared"),
        (800, Answer.UNKNOWN, "silent_spared"),
    ],
)
def test_a_silent_watcher_condemns_a_node_only_if_nothing_answers(ago, answer, outcome):
    assert draining(silent(answer=answer)).report(ago=ago).settle() == outcome


@pytest.mark.parametrize("intake", [{"intake_until": None}, {"intake_since": NOW - 60}])
def test_a_watcher_is_not_silent_while_we_were_not_listening(intake):
    scene = draining(silent()).report(ago=800)
    scene.books |= intake

    assert scene.settle() == "awaiting_witnesses"


@pytest.mark.parametrize(
    ("reception", "visit", "outcome"),
    [
        (Reception.SILENT, {"answered_before": True}, Step.TERMINATE),
        (Reception.SILENT, {"answered_before": False}, "silent_spared"),
        (Reception.FAILED, {"answered_before": True}, "silent_spared"),
        (Reception.DONE, {}, "silent_spared"),
        (None, {"answered_before": True}, "awaiting_witnesses"),
        (None, {"answered_before": True, "ago": 30}, Step.VISIT),
        (Reception.SILENT, {"answered_before": True, "ago": 300}, Step.VISIT),
    ],
)
def test_ssh_condemns_a_node_only_if_it_used_to_answer_and_is_silent_now(reception, visit, outcome):
    scene = draining(silent(ssh_user="root")).visit(Purpose.PROBE, reception, **visit)

    assert scene.settle() == outcome


def test_failed_status_checks_condemn_a_node_unless_a_witness_answers():
    scene = draining(silent())
    scene.world["checkups"] = {"i-1": Checkup(impaired=True)}
    assert scene.settle() is Step.TERMINATE

    assert scene.report().settle() == "silent_spared"


def test_a_hook_on_a_node_that_fails_its_checks_is_completed_without_the_wait():
    scene = silent(node={"silence": Silence(NOW - 5)}).report(ago=60)
    scene.members[1] = Member("compute", "Terminating:Wait")
    assert scene.settle() == "awaiting_jobs"

    scene.world["checkups"] = {"i-1": Checkup(impaired=True)}

    assert scene.settle() is Step.RELEASE


@pytest.mark.parametrize(
    ("settled_ago", "shepherds", "cleared"), [(30, 1, JOB), (1, 1, None), (30, 2, None)]
)
def test_a_reboot_clears_the_old_jobs_once_the_watcher_shows_that_none_runs(
    settled_ago, shepherds, cleared
):
    new, reboot = Job("8", "alice", LAUNCHED + 100), Reboot(LAUNCHED + 50, NOW - settled_ago)
    scene = Scene().add(boot_id="b", reboot=reboot).host(jobs=(*JOB, new))

    eviction = scene.report(jobs=shepherds, uptime_seconds=999).verdict().eviction

    assert (eviction and eviction.jobs) == cleared


def test_a_reboot_before_the_watchers_first_report_is_seen_from_the_jobs():
    scene = Scene().add().host(jobs=JOB).report(booted_at=LAUNCHED + 50)

    assert scene.verdict().node.reboot == Reboot(LAUNCHED + 50, NOW)


@pytest.mark.parametrize(("jobs", "noted"), [(JOB, True), ((), False)])
def test_the_reboot_of_a_booting_node_matters_only_if_it_had_jobs(jobs, noted):
    scene = Scene().add(state=State.BOOTING, boot_id="earlier").host(jobs=jobs)

    node = scene.report(booted_at=LAUNCHED + 50).verdict().node

    assert bool(node.reboot) == noted


def test_a_silent_node_that_aws_will_not_terminate_is_not_tried_again_at_once():
    scene = fleet(1, 1)
    scene.nodes[1] = refused(draining(scene).nodes[1], "denied", NOW)

    assert scene.settle() == "terminate_refused"


def test_nodes_that_slurm_keeps_down_after_an_outage_are_named_with_the_cure():
    scene = fleet(5, 4)
    scene.world["traits"] = replace(scene.world["traits"], resume_command="resume {host}")
    for n in (1, 2, 3):
        scene.host(n, attached=False)
    scene.report(1).report(2).report(4)

    texts = {concern.code: concern.text for concern in scene.plan().concerns}

    assert texts["down_but_running"].endswith("run: resume ip-10-0-0-1,ip-10-0-0-2")


def test_a_gap_in_our_watching_is_no_all_clear():
    for scene, code in [(fleet(4, 3), "mass_failure"), (draining(silent()), "silent_spared")]:
        scene.nodes = {verdict.node.id: verdict.node for verdict in scene.plan().verdicts}
        scene.books["observed_at"] = NOW - 60

        assert [concern.code for concern in scene.plan().concerns] == [code]


def test_a_parked_node_that_falls_silent_under_jobs_is_reported():
    parked = {"state": State.DRAINING, "order": Order(Cause.OPERATOR, terminate=False)}

    assert silent(node=parked).report(ago=800).settle() == "silent_spared"
