"""Updates a node's record after an action has succeeded or failed."""

import math
import random
from dataclasses import replace

from nodecore.backoff import backoff_seconds
from sqswatcher.model.node import Action, ActionFailure, Node, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason, Severity

RETRY_SECONDS = (2, 120)
# AWS refuses because of a missing permission or a protection setting. Only a person can fix
# either, so retries are slow.
REFUSAL_RETRY_SECONDS = (600, 6 * 3600)


def succeeded(node: Node, action: Action, now: float) -> Node:
    if node.action_failure and node.action_failure.action is action:
        node = replace(
            node,
            action_failure=None,
            reason=Reason(ReasonCode.RECOVERED, f"the {action} action succeeded on retry"),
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
                node, fence=(), reason=Reason(ReasonCode.UNFENCED, "nodectl lifted its fence")
            )
        case Action.EVICT if (
            node.drain_request and (node.drain_request.evict_at or math.inf) <= now
        ):
            return node if node.reboot else node.without_deadline()
        case Action.ADD:
            # Restart the boot timeout, because the node could not join before it was added.
            return node if node.joined else replace(node, joined=True, since=now)
        case Action.DETACH:
            return replace(
                node, detached=True, reason=Reason(ReasonCode.DETACHED, "detached from all queues")
            )
        case Action.RESTORE:
            reason = Reason(ReasonCode.RESTORED, "restored to its former queues")
            return replace(node, detach_undo=None, detached=False, reason=reason)
        case Action.PURGE:
            return node.transition(
                NodeState.GONE, Reason(ReasonCode.PURGED, "removed from the scheduler"), now
            )
        case Action.TERMINATE if node.terminate_call:
            return replace(node, terminate_call=replace(node.terminate_call, accepted=True))
    return node


def failed(node: Node, action: Action, cause: str, now: float) -> Node:
    """Record a definite failure. The action is retried indefinitely, with a growing back-off."""
    earlier = (
        node.action_failure
        if node.action_failure and node.action_failure.action is action
        else None
    )
    failure = _next_failure(earlier, action, cause, now, RETRY_SECONDS)
    if action is Action.TERMINATE:
        # Terminate calls are sent singly. Jitter stops throttled calls from all retrying at once.
        jitter = random.Random(f"{node.id} {failure.failures}").uniform(0.5, 1)
        failure = replace(failure, retry_at=now + (failure.retry_at - now) * jitter)
    call = None if action is Action.TERMINATE else node.terminate_call
    return replace(node, action_failure=failure, reason=failure.reason, terminate_call=call)


def refused(node: Node, cause: str, now: float) -> Node:
    """Record that AWS refused to terminate the node, and return the node to service."""
    refusal = _next_failure(
        node.terminate_refusal, Action.TERMINATE, cause, now, REFUSAL_RETRY_SECONDS
    )
    reason = Reason(
        ReasonCode.TERMINATE_REFUSED, f"AWS refused to terminate it: {cause}", Severity.ALERT
    )
    return replace(node.back_in_service(reason, now), terminate_refusal=refusal)


def _next_failure(
    earlier: ActionFailure | None, action: Action, cause: str, now: float, limits: tuple[int, int]
) -> ActionFailure:
    failures = earlier.failures + 1 if earlier else 1
    first, longest = limits
    return ActionFailure(action, cause, failures, now + backoff_seconds(first, failures, longest))
