from dataclasses import replace
from unittest import mock

import pytest

from sqswatcher.model.drain import DRAIN_POLICIES, Cancelled, DrainCause, DrainPolicy, DrainRequest
from sqswatcher.model.node import Action, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from tests.unit.builder import CLOSED, ScenarioBuilder


def draining(cause):
    request = DrainRequest(cause, terminate=True)
    scenario = ScenarioBuilder().add(state=NodeState.DRAINING, drain_request=request)
    scenario.nodes[1] = replace(scenario.nodes[1], fence=("all.q",))
    return scenario.host(queues=CLOSED)


def test_every_drain_cause_has_a_policy():
    assert set(DRAIN_POLICIES) == set(DrainCause)


def test_every_kind_of_notice_is_a_reason_code_too():
    notices = [c for c, p in DRAIN_POLICIES.items() if p.cancelled is Cancelled.WHEN_NOTICE_ENDS]

    assert set(notices) < set(ReasonCode)


def test_a_cause_with_no_policy_is_an_error_and_is_not_taken_for_idleness():
    scenario = draining(DrainCause.IDLE)

    with mock.patch.dict(DRAIN_POLICIES):
        del DRAIN_POLICIES[DrainCause.IDLE]
        with pytest.raises(KeyError, match="IDLE"):
            scenario.final_outcome()


@pytest.mark.parametrize(
    ("cancelled", "outcome"),
    [(Cancelled.NEVER, Action.DETACH), (Cancelled.WHEN_NOT_IDLE, Action.UNFENCE)],
)
def test_the_policy_alone_decides_whether_a_login_cancels_a_drain(cancelled, outcome):
    scenario = draining(DrainCause.IDLE).heartbeat(logins=1)

    with mock.patch.dict(DRAIN_POLICIES, {DrainCause.IDLE: DrainPolicy(cancelled, "a test")}):
        assert scenario.final_outcome() == outcome


def test_a_safety_check_that_returns_none_allows_nothing():
    scenario = draining(DrainCause.OPERATOR)
    scenario.expects_bug = True

    check = "sqswatcher.rules.lifecycle.terminating.check_safe_to_terminate"
    with mock.patch(check, return_value=None):
        assert scenario.final_outcome() == "rule_failed"


def test_a_drain_that_waits_for_logins_can_also_be_cancelled_by_one():
    """Otherwise the node would stay detached for as long as someone is logged in."""
    waiting = {policy.cancelled for policy in DRAIN_POLICIES.values() if policy.yields_to_logins}

    assert Cancelled.NEVER not in waiting
