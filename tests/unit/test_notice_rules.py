import pytest

from schedulers.values import Job
from sqswatcher.rules.node import Cause, Hold, Order, Reason, State, Step
from sqswatcher.rules.world import Answer, Checkup, Hook, Member, Notice, Purpose, Reception
from tests.unit.scene import CLOSED, LAUNCHED, NOW, Scene

JOB = (Job("7", "alice", LAUNCHED + 9),)


def notice(cause, left=None, issued_at=LAUNCHED, **more):
    return Notice("i-1", cause, "", issued_at, left and NOW + left, **more)


def warned(*notices, jobs=JOB, pool=None, **node):
    scene = Scene(pool).add(**{"fence": ("all.q",), "idle_since": NOW} | node)
    scene.books["notices"] = {"i-1": notices}
    scene.world["answers"] = {"ip-10-0-0-1": Answer.ANSWERS}
    return scene.host(jobs=jobs, gates=CLOSED)


@pytest.mark.parametrize(
    ("heard", "outcome"),
    [
        (notice(Cause.SPOT, 31), "awaiting_jobs"),
        (notice(Cause.SPOT, 30), Step.EVICT),
        (notice(Cause.SPOT, 30, doubt="who?"), "notice_unverified"),
        (notice(Cause.SPOT, -500, expires_at=NOW - 1), Step.UNFENCE),
        (notice(Cause.SPOT, 30, issued_at=LAUNCHED - 1), Step.UNFENCE),
        (notice(Cause.REBALANCE), "awaiting_jobs"),
        (notice(Cause.MAINTENANCE, 30), Step.EVICT),
        (notice(Cause.MAINTENANCE, 30, cancelled=True), Step.UNFENCE),
    ],
)
def test_what_a_notice_does_to_a_busy_node(heard, outcome):
    assert warned(heard).settle() == outcome


def test_ec2s_own_word_on_maintenance_beats_a_message():
    scene = warned(notice(Cause.MAINTENANCE, 10))

    scene.world["checkups"] = {"i-1": Checkup(events=(notice(Cause.MAINTENANCE, 9999),))}
    assert scene.settle() == "awaiting_jobs"
    scene.world["checkups"] = {
        "i-1": Checkup(events=(notice(Cause.MAINTENANCE, 11, cancelled=True),))
    }
    assert scene.settle() is Step.UNFENCE


def test_while_ec2_cannot_be_asked_its_last_word_on_maintenance_stands_but_evicts_nothing():
    listed = Order(Cause.MAINTENANCE, terminate=True, evict_at=NOW - 1, listed=True)

    assert warned(notice(Cause.MAINTENANCE, 10), notice=listed).settle() == "awaiting_jobs"


def test_one_lost_probe_at_the_deadline_does_not_cost_the_requeue():
    scene = warned(notice(Cause.SPOT, 20))
    scene.world["answers"] = {"ip-10-0-0-1": Answer.SILENT}
    assert scene.settle() == "awaiting_end"

    scene.world["answers"] = {"ip-10-0-0-1": Answer.ANSWERS}

    assert scene.settle() is Step.EVICT


def test_an_operators_drain_gains_a_notices_deadline_and_outlasts_it():
    scene = warned(notice(Cause.SPOT, 5), state=State.DRAINING, order=Order(Cause.OPERATOR, False))
    assert scene.settle() is Step.EVICT
    assert "Spot" in scene.verdict().node.eviction_cause

    scene.books["notices"] = {}

    assert scene.settle() == "awaiting_jobs"


def test_advice_terminates_an_empty_node_only_if_nobody_wants_it():
    def advised(**node):
        return warned(notice(Cause.REBALANCE), jobs=(), **node)

    assert advised().settle() is Step.DETACH
    assert advised(hold=Hold("by al")).settle() == "held"
    assert advised(fence=()).settle() == "admin_fence"
    assert advised().report(logins=1).settle() == "logged_in"
    assert advised(state=State.DRAINING, order=Order(Cause.OPERATOR, False)).settle() == "drained"


@pytest.mark.parametrize(
    ("hooks", "hooked_ago", "outcome"),
    [
        ((Hook("h", 30, 3000),), 2900, "awaiting_jobs"),
        ((Hook("h", 30, 3000),), 2940, Step.EVICT),
        ((Hook("h", 3600, 48 * 3600),), 24 * 3600, Step.EVICT),
        ((), 0, "awaiting_end"),
    ],
)
def test_jobs_under_a_hook_run_on_within_our_limit_and_awss(hooks, hooked_ago, outcome):
    scene = warned(hooked_at=NOW - hooked_ago)
    scene.members[1], scene.hooks["compute"] = Member("compute", "Terminating:Wait"), hooks

    assert scene.settle() == outcome


def test_a_stale_read_does_not_put_a_hooked_node_back_in_service():
    scene = warned(jobs=(), hooked_at=NOW - 20, detached=True).host(attached=False)

    assert scene.settle() == "awaiting_end"


def test_a_warm_instance_has_its_hook_completed_only_as_it_is_terminated():
    scene = Scene().add(1).add(2)
    scene.nodes.clear()
    scene.members = {
        1: Member("compute", "Warmed:Terminating:Wait"),
        2: Member("compute", "Warmed:Pending:Wait"),
    }

    assert scene.plan().dead_in_hooks == {"i-1"}


@pytest.mark.parametrize(
    ("reception", "ago", "logins", "outcome"),
    [
        (None, 1, 1, "before_terminate"),
        (None, 30, 0, Step.VISIT),
        (Reception.DONE, 1, 1, "awaiting_logout"),
        (Reception.DONE, 11, 1, Step.UNFENCE),
        (Reception.FAILED, 1, 0, Step.TERMINATE),
    ],
)
def test_our_own_session_is_not_a_user_but_one_that_outlasts_it_is(reception, ago, logins, outcome):
    retiring = {"state": State.TERMINATING, "order": Order(Cause.IDLE, True), "detached": True}
    running = Reason("before_terminate", "")
    scene = warned(jobs=(), pool={"before_terminate": "true"}, reason=running, **retiring)

    scene.host(attached=False).report(logins=logins).visit(Purpose.FAREWELL, reception, ago=ago)

    assert scene.settle() == outcome
