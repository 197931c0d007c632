from dataclasses import replace

import pytest

from schedulers.model import EvictionRequest, Job, QueueState
from sqswatcher.model.cloud import Instance, InstanceState, PoolMember
from sqswatcher.model.node import Action, DeathEvidence, NodeState
from sqswatcher.model.observation import ProbeResult
from tests.unit.builder import CLOSED, LAUNCHED, NOW, ScenarioBuilder

NAME = "ip-10-0-0-1"
SUCCESSOR_LAUNCHED = LAUNCHED + 5000
OLD, NEW = Job("1", "alice", SUCCESSOR_LAUNCHED - 60), Job("2", "bob", SUCCESSOR_LAUNCHED)


def dead(*jobs, **cluster):
    scenario = ScenarioBuilder(**cluster).add(fence=("all.q",)).host(jobs=jobs, queues=CLOSED)
    del scenario.members[1]
    return scenario.instance(state=InstanceState.TERMINATED, name=None, address=None)


def with_successor(scenario, *, in_pool=True):
    scenario.instances[2] = Instance(
        "i-2", InstanceState.RUNNING, SUCCESSOR_LAUNCHED, NAME, "10.0.0.1", 4, 2
    )
    if in_pool:
        scenario.members[2] = PoolMember("compute")
    return scenario


def with_probe_result(scenario, answer):
    scenario.observed["probe_results"] = {NAME: answer}
    return scenario


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (ProbeResult.NO_RESPONSE, Action.EVICT),
        (ProbeResult.OPEN, "answers"),
        (ProbeResult.UNKNOWN, "probe_unknown"),
    ],
)
def test_a_dead_host_that_looks_healthy_is_evicted_only_if_the_probe_gets_no_response(
    answer, outcome
):
    assert dead(OLD).outcome() is Action.PROBE
    assert with_probe_result(dead(OLD), answer).outcome() == outcome


def test_only_jobs_from_clearly_before_the_successors_launch_are_phantoms():
    undated = Job("3", "carol", None)

    assert with_successor(dead(OLD, NEW, undated)).decision().eviction.jobs == (OLD,)


def test_a_slow_clock_on_the_head_does_not_make_the_successors_jobs_phantoms():
    scenario = with_successor(dead(OLD))
    scenario.clock_lag = 3600

    assert scenario.outcome() is Action.UNFENCE


def test_a_host_is_not_purged_if_another_clusters_instance_has_its_name():
    scenario = with_probe_result(with_successor(dead(), in_pool=False), ProbeResult.NO_RESPONSE)

    assert scenario.outcome() == "name_taken"


def test_with_no_earlier_instance_on_record_old_jobs_are_only_reported():
    scenario = with_successor(dead(OLD))
    scenario.nodes.clear()
    scenario.host(queues={"all.q": QueueState.OPEN})

    decision = scenario.decision(1000)

    assert (decision.action, decision.node.reason.code) == (None, "jobs_predate_instance")


def test_an_instance_that_ec2_forgot_is_dead_if_a_later_one_has_its_address():
    scenario = with_successor(dead(OLD))
    del scenario.instances[1]

    assert scenario.decision().node.death_evidence is DeathEvidence.REPLACED


def test_an_instance_stopped_and_started_between_passes_becomes_a_new_node():
    scenario = ScenarioBuilder().add().host(jobs=(OLD,)).instance(launched_at=SUCCESSOR_LAUNCHED)

    nodes = [(d.node.state, d.node.instance_id) for d in scenario.plan().decisions]

    assert nodes == [(NodeState.REAPING, "i-1"), (NodeState.BOOTING, "i-1")]
    assert scenario.decision().eviction.jobs == (OLD,)


def test_a_stale_read_does_not_bring_a_terminated_instance_back():
    scenario = ScenarioBuilder().add()
    scenario.nodes.clear()
    scenario.hosts.clear()
    scenario.stored["terminated"] = {"i-1": NAME}

    assert scenario.plan().stored.nodes == {}


@pytest.mark.parametrize(
    ("seconds_ago", "reachable", "outcome"),
    [(599, False, "unlisted"), (601, True, "unlisted"), (601, False, "instance_vanished")],
)
def test_an_unlisted_instance_is_dead_only_after_dead_after_and_if_unreachable(
    seconds_ago, reachable, outcome
):
    scenario = ScenarioBuilder().add(missing_since=NOW - seconds_ago).host(reachable=reachable)
    scenario.instances.clear()

    assert with_probe_result(scenario, ProbeResult.NO_RESPONSE).outcome() == outcome


def test_an_instance_taken_out_of_its_group_is_unfenced_and_no_longer_managed():
    scenario = ScenarioBuilder().add(missing_since=NOW - 601, fence=("all.q",))
    scenario.members.clear()
    assert scenario.decision().node.state is NodeState.GONE

    assert scenario.host(queues=CLOSED).outcome() is Action.UNFENCE


def test_static_hosts_are_never_reaped_even_when_their_instance_was_in_a_pool():
    assert dead(OLD, static_hosts="IP-10-0-0-?").outcome() == "static"


def test_a_host_presumed_dead_is_kept_if_it_answers_after_all():
    scenario = ScenarioBuilder().add(
        state=NodeState.REAPING, death_evidence=DeathEvidence.PRESUMED, instance_id=None
    )
    scenario.instances.clear()
    scenario.members.clear()

    assert with_probe_result(scenario, ProbeResult.OPEN).outcome() == "alive"


def test_pause_stops_unattended_decisions_but_not_the_sync():
    scenario = dead(OLD)
    scenario.stored["paused"] = "by root"

    assert scenario.plan().decisions == ()
    assert scenario.plan().stored.nodes[1].state is NodeState.REAPING
    assert scenario.plan(interactive=True).decisions


def test_a_node_with_another_name_at_the_same_address_is_not_a_successor():
    scenario = (
        dead(OLD).add(2, host="i-2").host(2, name="i-2").instance(2, name=None, address="10.0.0.1")
    )

    assert scenario.outcome() is Action.EVICT
    assert scenario.host(jobs=()).outcome() is Action.PURGE


def test_a_host_whose_lookup_failed_is_not_a_suspect():
    scenario = ScenarioBuilder().add().host(reachable=False)
    for facts in (scenario.nodes, scenario.instances, scenario.members):
        facts.clear()
    assert scenario.plan().stored.nodes[1000].state is NodeState.SUSPECT

    scenario.observed["unresolved"] = frozenset({NAME})
    assert scenario.plan().stored.nodes[1000].state is NodeState.UNMANAGED


def test_a_host_that_a_crashed_master_brings_back_is_reaped_again():
    scenario = dead()
    scenario.nodes.clear()
    scenario.stored["terminated"] = {"i-1": NAME}

    assert (
        with_probe_result(scenario, ProbeResult.NO_RESPONSE).decision(1000).node.state
        is NodeState.REAPING
    )


def test_one_stale_read_after_a_long_gap_does_not_release_a_member():
    scenario = ScenarioBuilder().add()
    scenario.members.clear()
    scenario.stored["observed_at"] = NOW - 3600

    assert scenario.outcome() == "not_member"


@pytest.mark.parametrize(
    ("evidence", "fenced_in_life", "taken_over"),
    [
        (DeathEvidence.TERMINATED, True, True),
        (DeathEvidence.TERMINATED, False, False),
        (DeathEvidence.PRESUMED, True, False),
    ],
)
def test_an_administrators_fence_is_taken_over_only_from_a_confirmed_dead_instance(
    evidence, fenced_in_life, taken_over
):
    fences = {"admin_fence" if fenced_in_life else "fence": ("node",)}
    scenario = (
        ScenarioBuilder()
        .add(state=NodeState.REAPING, death_evidence=evidence, **fences)
        .host(queues={"node": QueueState.THEIRS})
    )

    assert (
        bool(scenario.instance(state=InstanceState.TERMINATED).plan().stored.nodes[1].fence)
        is taken_over
    )


def test_an_administrators_fence_outlasts_a_stop_and_start_of_its_instance():
    scenario = ScenarioBuilder().add(admin_fence=("node",)).host(queues={"node": QueueState.THEIRS})

    restarted = scenario.instance(launched_at=SUCCESSOR_LAUNCHED).plan().stored.nodes[1]

    assert (restarted.state, restarted.fence) == (NodeState.REAPING, ())


def test_an_old_job_that_the_successors_watcher_sees_is_not_a_phantom():
    scenario = with_successor(dead(OLD)).heartbeat(
        2, jobs=1, job_numbers=("1",), booted_at=SUCCESSOR_LAUNCHED + 9
    )

    assert scenario.decision().eviction is None


@pytest.mark.parametrize(("seen", "cleared"), [(1, True), (2, False)])
def test_an_old_task_is_cleared_if_newer_ones_explain_all_that_the_watcher_sees(seen, cleared):
    tasks = replace(OLD, id="1.1"), replace(OLD, id="1.2", started_at=SUCCESSOR_LAUNCHED + 10)
    scenario = with_successor(dead(*tasks))
    scenario.heartbeat(2, ago=0, jobs=seen, job_numbers=("1",), booted_at=SUCCESSOR_LAUNCHED + 9)

    assert scenario.decision().eviction == (
        EvictionRequest(NAME, tasks[:1], jobs_are_dead=True) if cleared else None
    )


@pytest.mark.parametrize(
    ("jobs", "automatic", "named"),
    [((OLD,), *["machine_answers"] * 2), ((), "answers", "presumed_dead")],
)
def test_a_refused_probe_keeps_a_host_whose_death_ec2_does_not_confirm(jobs, automatic, named):
    scenario = ScenarioBuilder(managed_hosts="ip-*").add(state=NodeState.SUSPECT, instance_id=None)
    with_probe_result(scenario, ProbeResult.REFUSED).host(reachable=False, jobs=jobs)
    del scenario.instances[1], scenario.members[1]

    assert scenario.outcome() == automatic
    assert scenario.outcome(only=lambda _: True, reap_only=True) == named


def test_a_successor_leaves_the_fence_alone_while_its_predecessors_jobs_are_cleared():
    scenario = with_successor(dead(OLD)).host(queues={"node": QueueState.OURS})

    assert (scenario.outcome(1), scenario.outcome(1000)) == (Action.EVICT, "awaiting_predecessor")


def test_a_host_is_not_purged_until_its_evictions_are_confirmed():
    scenario = dead()
    scenario.stored["unconfirmed_evictions"] = frozenset({1})

    assert scenario.outcome() == "settling"


def test_a_new_instance_that_is_both_unlisted_and_cut_off_keeps_its_jobs():
    scenario = with_probe_result(dead(NEW), ProbeResult.NO_RESPONSE).heartbeat(
        2, jobs=1, job_numbers=("2",)
    )
    scenario.members[2] = PoolMember("compute")
    assert scenario.outcome() == "answers"

    scenario.nodes.clear()
    scenario.stored["terminated"] = {"i-1": NAME}  # purged, and then registered by the new instance
    assert [node.state for node in scenario.plan().stored.nodes.values()] == [NodeState.UNMANAGED]
