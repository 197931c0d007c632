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


def unreachable_node(jobs=JOB, answer=ProbeResult.NO_RESPONSE, node=None, **cluster):
    scenario = ScenarioBuilder(**cluster).add(
        **{"unreachable": LONG, "fence": ("all.q",)} | (node or {})
    )
    scenario.observed["probe_results"] = {"ip-10-0-0-1": answer}
    return scenario.host(reachable=False, jobs=jobs, queues=CLOSED).add(2, idle_since=NOW)


def fleet(size, cut_off, unreachable=LONG):
    scenario = ScenarioBuilder()
    for n in range(1, size + 1):
        scenario.add(n, unreachable=unreachable if n <= cut_off else None).host(
            n, reachable=n > cut_off
        )
    return scenario


def draining(scenario):
    """Skip the fence, which the scenario has in place already."""
    scenario.nodes[1] = replace(
        scenario.nodes[1], state=NodeState.DRAINING, drain_request=UNREACHABLE
    )
    return scenario


def test_being_unreachable_briefly_changes_nothing():
    assert fleet(1, 1, Unreachable(NOW - 500)).final_outcome() == "unreachable"


def test_unobserved_time_does_not_count_as_unreachable():
    scenario = fleet(1, 1)
    scenario.stored["observed_at"] = NOW - 3600

    assert scenario.final_outcome() == "unreachable"


@pytest.mark.parametrize(
    ("size", "cut_off", "outcome"),
    [(2, 2, Action.FENCE), (15, 3, Action.FENCE), (14, 3, "mass_failure")],
)
def test_over_a_fifth_of_the_fleet_and_over_two_nodes_only_alerts(size, cut_off, outcome):
    scenario = fleet(size, cut_off)

    assert scenario.final_outcome() == outcome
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
    assert scenario.final_outcome() == "mass_failure"

    scenario.host(2, reachable=True).host(3, reachable=True).run(700)

    assert scenario.final_outcome() == "mass_failure"


def test_a_node_that_returns_during_the_hook_of_nodectls_termination_keeps_its_jobs():
    called = {"state": NodeState.TERMINATING, "drain_request": UNREACHABLE}
    scenario = unreachable_node(
        node=called | {"terminate_call": TerminateCall(NOW - 5, False, accepted=True)}
    )
    scenario.members[1] = PoolMember("compute", member_state("Terminating:Wait"))
    assert scenario.heartbeat(ago=700).outcome() is Action.COMPLETE_HOOK

    assert scenario.host(reachable=True).final_outcome() == "awaiting_jobs"


def test_an_empty_node_needs_no_second_check_unless_it_is_held_fenced_or_in_use():
    assert draining(unreachable_node(jobs=())).final_outcome() is Action.DETACH
    assert draining(unreachable_node(jobs=())).heartbeat(jobs=1).final_outcome() == "silent_spared"
    assert (
        draining(unreachable_node(jobs=(), node={"fence": ()})).final_outcome() == "silent_spared"
    )
    assert (
        draining(unreachable_node(jobs=(), node={"hold": Hold("by al")})).final_outcome()
        == "silent_spared"
    )


def test_with_no_second_check_a_node_with_jobs_is_kept():
    assert draining(unreachable_node()).final_outcome() == "silent_spared"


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
def test_missing_heartbeats_confirm_death_only_if_the_probe_gets_no_response(ago, answer, outcome):
    assert draining(unreachable_node(answer=answer)).heartbeat(ago=ago).final_outcome() == outcome


@pytest.mark.parametrize("intake", [{"intake_until": None}, {"intake_since": NOW - 60}])
def test_heartbeats_do_not_count_as_missing_while_intake_was_behind(intake):
    scenario = draining(unreachable_node()).heartbeat(ago=800)
    scenario.stored |= intake

    assert scenario.final_outcome() == "awaiting_witnesses"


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
def test_ssh_confirms_death_only_if_it_used_to_answer_and_no_longer_does(status, task, outcome):
    scenario = draining(unreachable_node(ssh_user="root")).task(TaskKind.PROBE, status, **task)

    assert scenario.final_outcome() == outcome


def test_failed_status_checks_confirm_death_unless_another_check_succeeds():
    scenario = draining(unreachable_node())
    scenario.observed["instance_statuses"] = {"i-1": InstanceStatus(impaired=True)}
    assert scenario.final_outcome() is Action.TERMINATE

    assert scenario.heartbeat().final_outcome() == "silent_spared"


def test_a_hook_on_a_node_that_fails_its_checks_is_completed_without_the_wait():
    scenario = unreachable_node(node={"unreachable": Unreachable(NOW - 5)}).heartbeat(ago=60)
    scenario.members[1] = PoolMember("compute", member_state("Terminating:Wait"))
    assert scenario.final_outcome() == "awaiting_jobs"

    scenario.observed["instance_statuses"] = {"i-1": InstanceStatus(impaired=True)}

    assert scenario.final_outcome() is Action.COMPLETE_HOOK


@pytest.mark.parametrize(
    ("no_dispatch_ago", "shepherds", "cleared"), [(30, 1, JOB), (1, 1, None), (30, 2, None)]
)
def test_a_reboot_clears_the_old_jobs_once_the_watcher_shows_that_none_runs(
    no_dispatch_ago, shepherds, cleared
):
    new, reboot = Job("8", "alice", LAUNCHED + 100), Reboot(LAUNCHED + 50, NOW - no_dispatch_ago)
    scenario = ScenarioBuilder().add(boot_id="b", reboot=reboot).host(jobs=(*JOB, new))

    eviction = scenario.heartbeat(jobs=shepherds, uptime_seconds=999).decision().eviction

    assert (eviction and eviction.jobs) == cleared


def test_a_reboot_before_the_first_heartbeat_is_detected_from_the_jobs():
    scenario = ScenarioBuilder().add().host(jobs=JOB).heartbeat(booted_at=LAUNCHED + 50)

    assert scenario.decision().node.reboot == Reboot(LAUNCHED + 50, NOW)


@pytest.mark.parametrize(("jobs", "noted"), [(JOB, True), ((), False)])
def test_the_reboot_of_a_booting_node_matters_only_if_it_had_jobs(jobs, noted):
    scenario = ScenarioBuilder().add(state=NodeState.BOOTING, boot_id="earlier").host(jobs=jobs)

    node = scenario.heartbeat(booted_at=LAUNCHED + 50).decision().node

    assert bool(node.reboot) == noted


def test_a_refused_termination_of_an_unreachable_node_is_not_retried_at_once():
    scenario = fleet(1, 1)
    scenario.nodes[1] = refused(draining(scenario).nodes[1], "denied", NOW)

    assert scenario.final_outcome() == "terminate_refused"


def test_nodes_that_slurm_keeps_down_after_an_outage_are_reported_with_the_fix():
    scenario = fleet(5, 4)
    scenario.observed["capabilities"] = replace(
        scenario.observed["capabilities"], resume_command="resume {host}"
    )
    for n in (1, 2, 3):
        scenario.host(n, attached=False)
    scenario.heartbeat(1).heartbeat(2).heartbeat(4)

    texts = {condition.code: condition.text for condition in scenario.plan().alerts}

    assert texts["down_but_running"].endswith("run: resume ip-10-0-0-1,ip-10-0-0-2")


def test_a_gap_between_passes_does_not_clear_an_alert():
    for scenario, code in [
        (fleet(4, 3), "mass_failure"),
        (draining(unreachable_node()), "silent_spared"),
    ]:
        scenario.nodes = {decision.node.id: decision.node for decision in scenario.plan().decisions}
        scenario.stored["observed_at"] = NOW - 60

        assert [condition.code for condition in scenario.plan().alerts] == [code]


def test_a_draining_node_that_becomes_unreachable_with_jobs_is_reported():
    operator_drain = {
        "state": NodeState.DRAINING,
        "drain_request": DrainRequest(DrainCause.OPERATOR, terminate=False),
    }

    assert (
        unreachable_node(node=operator_drain).heartbeat(ago=800).final_outcome() == "silent_spared"
    )
