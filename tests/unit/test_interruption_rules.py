import pytest

from schedulers.model import Job
from sqswatcher.aws.states import member_state
from sqswatcher.model.cloud import InstanceStatus, LifecycleHook, PoolMember
from sqswatcher.model.drain import DrainCause, DrainRequest
from sqswatcher.model.interruption import InterruptionNotice
from sqswatcher.model.node import Action, Hold, NodeState
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.model.remote_task import TaskKind, TaskStatus
from tests.unit.builder import CLOSED, LAUNCHED, NOW, ScenarioBuilder

JOB = (Job("7", "alice", LAUNCHED + 9),)


def notice(cause, left=None, issued_at=LAUNCHED, **more):
    return InterruptionNotice("i-1", cause, "", issued_at, left and NOW + left, **more)


def warned(*notices, jobs=JOB, pool=None, **node):
    scenario = ScenarioBuilder(pool).add(**{"fence": ("all.q",), "idle_since": NOW} | node)
    scenario.stored["notices"] = {"i-1": notices}
    scenario.observed["probe_results"] = {"ip-10-0-0-1": ProbeResult.OPEN}
    return scenario.host(jobs=jobs, queues=CLOSED)


@pytest.mark.parametrize(
    ("heard", "outcome"),
    [
        (notice(DrainCause.SPOT, 31), "awaiting_jobs"),
        (notice(DrainCause.SPOT, 30), Action.EVICT),
        (notice(DrainCause.SPOT, 30, untrusted_because="who?"), "notice_unverified"),
        (notice(DrainCause.SPOT, -500, expires_at=NOW - 1), Action.UNFENCE),
        (notice(DrainCause.SPOT, 30, issued_at=LAUNCHED - 1), Action.UNFENCE),
        (notice(DrainCause.REBALANCE), "awaiting_jobs"),
        (notice(DrainCause.MAINTENANCE, 30), Action.EVICT),
        (notice(DrainCause.MAINTENANCE, 30, cancelled=True), Action.UNFENCE),
    ],
)
def test_what_a_notice_does_to_a_busy_node(heard, outcome):
    assert warned(heard).settle() == outcome


def test_ec2s_own_word_on_maintenance_beats_a_message():
    scenario = warned(notice(DrainCause.MAINTENANCE, 10))

    scenario.observed["instance_statuses"] = {
        "i-1": InstanceStatus(events=(notice(DrainCause.MAINTENANCE, 9999),))
    }
    assert scenario.settle() == "awaiting_jobs"
    scenario.observed["instance_statuses"] = {
        "i-1": InstanceStatus(events=(notice(DrainCause.MAINTENANCE, 11, cancelled=True),))
    }
    assert scenario.settle() is Action.UNFENCE


def test_while_ec2_cannot_be_asked_its_last_word_on_maintenance_stands_but_evicts_nothing():
    listed = DrainRequest(DrainCause.MAINTENANCE, terminate=True, evict_at=NOW - 1, listed=True)

    assert (
        warned(notice(DrainCause.MAINTENANCE, 10), interruption=listed).settle() == "awaiting_jobs"
    )


def test_one_lost_probe_at_the_deadline_does_not_cost_the_requeue():
    scenario = warned(notice(DrainCause.SPOT, 20))
    scenario.observed["probe_results"] = {"ip-10-0-0-1": ProbeResult.NO_RESPONSE}
    assert scenario.settle() == "awaiting_end"

    scenario.observed["probe_results"] = {"ip-10-0-0-1": ProbeResult.OPEN}

    assert scenario.settle() is Action.EVICT


def test_an_operators_drain_gains_a_notices_deadline_and_outlasts_it():
    scenario = warned(
        notice(DrainCause.SPOT, 5),
        state=NodeState.DRAINING,
        drain_request=DrainRequest(DrainCause.OPERATOR, False),
    )
    assert scenario.settle() is Action.EVICT
    assert "Spot" in scenario.decision().node.eviction_cause

    scenario.stored["notices"] = {}

    assert scenario.settle() == "awaiting_jobs"


def test_advice_terminates_an_empty_node_only_if_nobody_wants_it():
    def advised(**node):
        return warned(notice(DrainCause.REBALANCE), jobs=(), **node)

    assert advised().settle() is Action.DETACH
    assert advised(hold=Hold("by al")).settle() == "held"
    assert advised(fence=()).settle() == "admin_fence"
    assert advised().report(logins=1).settle() == "logged_in"
    assert (
        advised(
            state=NodeState.DRAINING, drain_request=DrainRequest(DrainCause.OPERATOR, False)
        ).settle()
        == "drained"
    )


@pytest.mark.parametrize(
    ("hooks", "hooked_ago", "outcome"),
    [
        ((LifecycleHook("h", 30, 3000),), 2900, "awaiting_jobs"),
        ((LifecycleHook("h", 30, 3000),), 2940, Action.EVICT),
        ((LifecycleHook("h", 3600, 48 * 3600),), 24 * 3600, Action.EVICT),
        ((), 0, "awaiting_end"),
    ],
)
def test_jobs_under_a_hook_run_on_within_our_limit_and_awss(hooks, hooked_ago, outcome):
    scenario = warned(hooked_at=NOW - hooked_ago)
    scenario.members[1], scenario.hooks["compute"] = (
        PoolMember("compute", member_state("Terminating:Wait")),
        hooks,
    )

    assert scenario.settle() == outcome


def test_a_stale_read_does_not_put_a_hooked_node_back_in_service():
    scenario = warned(jobs=(), hooked_at=NOW - 20, detached=True).host(attached=False)

    assert scenario.settle() == "awaiting_end"


def test_a_warm_instance_has_its_hook_completed_only_as_it_is_terminated():
    scenario = ScenarioBuilder().add(1).add(2)
    scenario.nodes.clear()
    scenario.members = {
        1: PoolMember("compute", member_state("Warmed:Terminating:Wait")),
        2: PoolMember("compute", member_state("Warmed:Pending:Wait")),
    }

    assert scenario.plan().dead_in_hooks == {"i-1"}


@pytest.mark.parametrize(
    ("status", "ago", "logins", "outcome"),
    [
        (None, 1, 1, "before_terminate"),
        (None, 30, 0, Action.RUN_REMOTE_TASK),
        (TaskStatus.DONE, 1, 1, "awaiting_logout"),
        (TaskStatus.DONE, 11, 1, Action.UNFENCE),
        (TaskStatus.FAILED, 1, 0, Action.TERMINATE),
    ],
)
def test_our_own_session_is_not_a_user_but_one_that_outlasts_it_is(status, ago, logins, outcome):
    retiring = {
        "state": NodeState.TERMINATING,
        "drain_request": DrainRequest(DrainCause.IDLE, True),
        "detached": True,
    }
    running = Reason(ReasonCode.BEFORE_TERMINATE, "")
    scenario = warned(jobs=(), pool={"before_terminate": "true"}, reason=running, **retiring)

    scenario.host(attached=False).report(logins=logins).task(
        TaskKind.BEFORE_TERMINATE, status, ago=ago
    )

    assert scenario.settle() == outcome
