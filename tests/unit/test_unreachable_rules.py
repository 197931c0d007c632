from dataclasses import replace

import pytest

from schedulers.model import Job
from sqswatcher.aws.states import member_state
from sqswatcher.model.cloud import InstanceStatus, PoolMember
from sqswatcher.model.drain import DrainCause, DrainRequest
from sqswatcher.model.node import Action, Hold, NodeState, Reboot, TerminateCall, Unreachable
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.remote_task import TaskKind, TaskStatus
from sqswatcher.rules.action_results import refused
from tests.unit.builder import CLOSED, LAUNCHED, NOW, ScenarioBuilder

JOB = (Job("7", "alice", LAUNCHED + 9),)
LONG = Unreachable(NOW - 700)
UNREACHABLE = DrainRequest(DrainCause.UNREACHABLE, terminate=True)


def silent(jobs=JOB, answer=ProbeResult.NO_RESPONSE, node=None, **cluster):
    scenario = ScenarioBuilder(**cluster).add(
        **{"unreachable": LONG, "fence": ("all.q",)} | (node or {})
    )
    scenario.observed["probe_results"] = {"ip-10-0-0-1": answer}
    return scenario.host(reachable=False, jobs=jobs, queues=CLOSED).add(2, idle_since=NOW)


def fleet(size, cut_off, silence=LONG):
    scenario = ScenarioBuilder()
    for n in range(1, size + 1):
        scenario.add(n, unreachable=silence if n <= cut_off else None).host(
            n, reachable=n > cut_off
        )
    return scenario


def draining(scenario):
    """Skip the fence, which the scene has in place already."""
    scenario.nodes[1] = replace(
        scenario.nodes[1], state=NodeState.DRAINING, drain_request=UNREACHABLE
    )
    return scenario


def test_a_short_silence_changes_nothing():
    assert fleet(1, 1, Unreachable(NOW - 500)).settle() == "unreachable"


def test_time_that_nobody_watched_is_no_silence():
    scenario = fleet(1, 1)
    scenario.stored["observed_at"] = NOW - 3600

    assert scenario.settle() == "unreachable"


@pytest.mark.parametrize(
    ("size", "cut_off", "outcome"),
    [(2, 2, Action.FENCE), (15, 3, Action.FENCE), (14, 3, "mass_failure")],
)
def test_over_a_fifth_of_the_fleet_and_over_two_nodes_only_alerts(size, cut_off, outcome):
    scenario = fleet(size, cut_off)

    assert scenario.settle() == outcome
    assert [c.code for c in scenario.plan().alerts] == [outcome] * (outcome == "mass_failure")


def test_the_last_nodes_to_return_from_a_mass_failure_get_their_full_time():
    scenario = fleet(6, 3, Unreachable(NOW - 9999, True, mass_failure_since=NOW - 60)).host(
        3, reachable=True
    )

    assert scenario.plan().stored.nodes[1].unreachable == Unreachable(NOW)


def test_a_mass_failure_holds_for_its_nodes_when_the_fleet_grows_or_some_return_late():
    scenario = fleet(10, 3)
    scenario.run(1)
    for n in range(11, 16):
        scenario.add(n)
    scenario.run(700)
    assert scenario.settle() == "mass_failure"

    scenario.host(2, reachable=True).host(3, reachable=True).run(700)

    assert scenario.settle() == "mass_failure"


def test_a_node_that_returns_in_the_hook_of_our_own_termination_keeps_its_jobs():
    called = {"state": NodeState.TERMINATING, "drain_request": UNREACHABLE}
    scenario = silent(
        node=called | {"terminate_call": TerminateCall(NOW - 5, False, accepted=True)}
    )
    scenario.members[1] = PoolMember("compute", member_state("Terminating:Wait"))
    assert scenario.report(ago=700).outcome() is Action.COMPLETE_HOOK

    assert scenario.host(reachable=True).settle() == "awaiting_jobs"


def test_an_empty_node_needs_no_second_witness_unless_someone_wants_it():
    assert draining(silent(jobs=())).settle() is Action.DETACH
    assert draining(silent(jobs=())).report(jobs=1).settle() == "silent_spared"
    assert draining(silent(jobs=(), node={"fence": ()})).settle() == "silent_spared"
    assert draining(silent(jobs=(), node={"hold": Hold("by al")})).settle() == "silent_spared"


def test_with_no_second_witness_a_node_with_jobs_is_spared():
    assert draining(silent()).settle() == "silent_spared"


@pytest.mark.parametrize(
    ("ago", "answer", "outcome"),
    [
        (800, ProbeResult.NO_RESPONSE, Action.TERMINATE),
        (30, ProbeResult.NO_RESPONSE, "silent_spared"),
        (800, ProbeResult.REFUSED, "silent_spared"),
        (800, ProbeResult.OPEN, "silent_spared"),
        (800, ProbeResult.UNKNOWN, "silent_spared"),
    ],
)
def test_a_silent_watcher_condemns_a_node_only_if_nothing_answers(ago, answer, outcome):
    assert draining(silent(answer=answer)).report(ago=ago).settle() == outcome


@pytest.mark.parametrize("intake", [{"intake_until": None}, {"intake_since": NOW - 60}])
def test_a_watcher_is_not_silent_while_we_were_not_listening(intake):
    scenario = draining(silent()).report(ago=800)
    scenario.stored |= intake

    assert scenario.settle() == "awaiting_witnesses"


@pytest.mark.parametrize(
    ("status", "task", "outcome"),
    [
        (TaskStatus.NO_RESPONSE, {"answered_before": True}, Action.TERMINATE),
        (TaskStatus.NO_RESPONSE, {"answered_before": False}, "silent_spared"),
        (TaskStatus.FAILED, {"answered_before": True}, "silent_spared"),
        (TaskStatus.DONE, {}, "silent_spared"),
        (None, {"answered_before": True}, "awaiting_witnesses"),
        (None, {"answered_before": True, "ago": 30}, Action.RUN_REMOTE_TASK),
        (TaskStatus.NO_RESPONSE, {"answered_before": True, "ago": 300}, Action.RUN_REMOTE_TASK),
    ],
)
def test_ssh_condemns_a_node_only_if_it_used_to_answer_and_is_silent_now(status, task, outcome):
    scenario = draining(silent(ssh_user="root")).task(TaskKind.PROBE, status, **task)

    assert scenario.settle() == outcome


def test_failed_status_checks_condemn_a_node_unless_a_witness_answers():
    scenario = draining(silent())
    scenario.observed["instance_statuses"] = {"i-1": InstanceStatus(impaired=True)}
    assert scenario.settle() is Action.TERMINATE

    assert scenario.report().settle() == "silent_spared"


def test_a_hook_on_a_node_that_fails_its_checks_is_completed_without_the_wait():
    scenario = silent(node={"unreachable": Unreachable(NOW - 5)}).report(ago=60)
    scenario.members[1] = PoolMember("compute", member_state("Terminating:Wait"))
    assert scenario.settle() == "awaiting_jobs"

    scenario.observed["instance_statuses"] = {"i-1": InstanceStatus(impaired=True)}

    assert scenario.settle() is Action.COMPLETE_HOOK


@pytest.mark.parametrize(
    ("settled_ago", "shepherds", "cleared"), [(30, 1, JOB), (1, 1, None), (30, 2, None)]
)
def test_a_reboot_clears_the_old_jobs_once_the_watcher_shows_that_none_runs(
    settled_ago, shepherds, cleared
):
    new, reboot = Job("8", "alice", LAUNCHED + 100), Reboot(LAUNCHED + 50, NOW - settled_ago)
    scenario = ScenarioBuilder().add(boot_id="b", reboot=reboot).host(jobs=(*JOB, new))

    eviction = scenario.report(jobs=shepherds, uptime_seconds=999).decision().eviction

    assert (eviction and eviction.jobs) == cleared


def test_a_reboot_before_the_watchers_first_report_is_seen_from_the_jobs():
    scenario = ScenarioBuilder().add().host(jobs=JOB).report(booted_at=LAUNCHED + 50)

    assert scenario.decision().node.reboot == Reboot(LAUNCHED + 50, NOW)


@pytest.mark.parametrize(("jobs", "noted"), [(JOB, True), ((), False)])
def test_the_reboot_of_a_booting_node_matters_only_if_it_had_jobs(jobs, noted):
    scenario = ScenarioBuilder().add(state=NodeState.BOOTING, boot_id="earlier").host(jobs=jobs)

    node = scenario.report(booted_at=LAUNCHED + 50).decision().node

    assert bool(node.reboot) == noted


def test_a_silent_node_that_aws_will_not_terminate_is_not_tried_again_at_once():
    scenario = fleet(1, 1)
    scenario.nodes[1] = refused(draining(scenario).nodes[1], "denied", NOW)

    assert scenario.settle() == "terminate_refused"


def test_nodes_that_slurm_keeps_down_after_an_outage_are_named_with_the_cure():
    scenario = fleet(5, 4)
    scenario.observed["capabilities"] = replace(
        scenario.observed["capabilities"], resume_command="resume {host}"
    )
    for n in (1, 2, 3):
        scenario.host(n, attached=False)
    scenario.report(1).report(2).report(4)

    texts = {condition.code: condition.text for condition in scenario.plan().alerts}

    assert texts["down_but_running"].endswith("run: resume ip-10-0-0-1,ip-10-0-0-2")


def test_a_gap_in_our_watching_is_no_all_clear():
    for scenario, code in [(fleet(4, 3), "mass_failure"), (draining(silent()), "silent_spared")]:
        scenario.nodes = {decision.node.id: decision.node for decision in scenario.plan().decisions}
        scenario.stored["observed_at"] = NOW - 60

        assert [condition.code for condition in scenario.plan().alerts] == [code]


def test_a_parked_node_that_falls_silent_under_jobs_is_reported():
    parked = {
        "state": NodeState.DRAINING,
        "drain_request": DrainRequest(DrainCause.OPERATOR, terminate=False),
    }

    assert silent(node=parked).report(ago=800).settle() == "silent_spared"
