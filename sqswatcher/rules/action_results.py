"""What the result of a step means for a node's record."""

import math
import random
from dataclasses import replace

from nodecore.backoff import backoff_seconds
from sqswatcher.model.node import Action, ActionFailure, Node, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity

RETRY_SECONDS = (2, 120)
# A refusal is a missing right or a protection, which only a person will change.
REFUSAL_RETRY_SECONDS = (600, 6 * 3600)


def succeeded(node: Node, action: Action, now: float) -> Node:
    if node.action_failure and node.action_failure.action is action:
        node = replace(
            node,
            action_failure=None,
            reason=Reason(ReasonCode.RECOVERED, f"the {action} has now worked"),
        )
    match action:
        case Action.FENCE:
            return replace(
                node,
                fenced_at=now,
                reason=Reason(ReasonCode.FENCED, "fenced: it takes no new jobs"),
            )
        case Action.UNFENCE:
            return replace(
                node, fence=(), reason=Reason(ReasonCode.UNFENCED, "our fence is lifted")
            )
        case Action.EVICT if (
            node.drain_request and (node.drain_request.evict_at or math.inf) <= now
        ):
            return node if node.reboot else node.without_deadline()
        case Action.ADD:
            # The boot deadline starts afresh: until now, the node could not have come up.
            return node if node.joined else replace(node, joined=True, since=now)
        case Action.DETACH:
            return replace(
                node, detached=True, reason=Reason(ReasonCode.DETACHED, "out of every queue")
            )
        case Action.RESTORE:
            reason = Reason(ReasonCode.RESTORED, "back in its former queues")
            return replace(node, detach_undo=None, detached=False, reason=reason)
        case Action.PURGE:
            return node.transition(
                NodeState.GONE, Reason(ReasonCode.PURGED, "removed from the scheduler"), now
            )
        case Action.TERMINATE if node.terminate_call:
            return replace(node, terminate_call=replace(node.terminate_call, accepted=True))
    return node


def failed(node: Node, action: Action, cause: str, now: float) -> Node:
    """The step is known not to have worked. It is tried again for ever, less and less often."""
    earlier = (
        node.action_failure
        if node.action_failure and node.action_failure.action is action
        else None
    )
    failure = _again(earlier, action, cause, now, RETRY_SECONDS)
    if action is Action.TERMINATE:
        # These calls are made one by one, so those throttled together must not return together.
        jitter = random.Random(f"{node.id} {failure.failures}").uniform(0.5, 1)
        failure = replace(failure, retry_at=now + (failure.retry_at - now) * jitter)
    termination = None if action is Action.TERMINATE else node.terminate_call
    return replace(node, action_failure=failure, reason=failure.reason, terminate_call=termination)


def refused(node: Node, cause: str, now: float) -> Node:
    """AWS will not terminate it, so it may as well work."""
    refusal = _again(node.terminate_refusal, Action.TERMINATE, cause, now, REFUSAL_RETRY_SECONDS)
    reason = Reason(
        ReasonCode.TERMINATE_REFUSED, f"AWS refused to terminate it: {cause}", Severity.ALERT
    )
    return replace(node.back_in_service(reason, now), terminate_refusal=refusal)


def _again(
    earlier: ActionFailure | None, action: Action, cause: str, now: float, limits: tuple[int, int]
) -> ActionFailure:
    failures = earlier.failures + 1 if earlier else 1
    first, longest = limits
    return ActionFailure(action, cause, failures, now + backoff_seconds(first, failures, longest))
