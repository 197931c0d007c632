"""What the result of a step means for a node's record."""

import math
import random
from dataclasses import replace

from sqswatcher.rules.node import Node, Reason, State, Step, Tone, Trouble

RETRY_SECONDS = (2, 120)
# A refusal is a missing right or a protection, which only a person will change.
REFUSAL_RETRY_SECONDS = (600, 6 * 3600)


def succeeded(node: Node, step: Step, now: float) -> Node:
    if node.trouble and node.trouble.step is step:
        node = replace(node, trouble=None, reason=Reason("recovered", f"the {step} has now worked"))
    match step:
        case Step.FENCE:
            return replace(
                node, fenced_at=now, reason=Reason("fenced", "fenced: it takes no new jobs")
            )
        case Step.UNFENCE:
            return replace(node, fence=(), reason=Reason("unfenced", "our fence is lifted"))
        case Step.EVICT if node.order and (node.order.evict_at or math.inf) <= now:
            return node if node.reboot else node.without_deadline()
        case Step.ADD:
            # The boot deadline starts afresh: until now, the node could not have come up.
            return node if node.joined else replace(node, joined=True, since=now)
        case Step.DETACH:
            return replace(node, detached=True, reason=Reason("detached", "out of every queue"))
        case Step.RESTORE:
            reason = Reason("restored", "back in its former queues")
            return replace(node, placement=None, detached=False, reason=reason)
        case Step.PURGE:
            return node.moved(State.GONE, Reason("purged", "removed from the scheduler"), now)
        case Step.TERMINATE if node.termination:
            return replace(node, termination=replace(node.termination, accepted=True))
    return node


def failed(node: Node, step: Step, cause: str, now: float) -> Node:
    """The step is known not to have worked. It is tried again for ever, less and less often."""
    earlier = node.trouble if node.trouble and node.trouble.step is step else None
    trouble = _again(earlier, step, cause, now, RETRY_SECONDS)
    if step is Step.TERMINATE:
        # These calls are made one by one, so those throttled together must not return together.
        jitter = random.Random(f"{node.id} {trouble.failures}").uniform(0.5, 1)
        trouble = replace(trouble, retry_at=now + (trouble.retry_at - now) * jitter)
    termination = None if step is Step.TERMINATE else node.termination
    return replace(node, trouble=trouble, reason=trouble.reason, termination=termination)


def refused(node: Node, cause: str, now: float) -> Node:
    """AWS will not terminate it, so it may as well work."""
    refusal = _again(node.refusal, Step.TERMINATE, cause, now, REFUSAL_RETRY_SECONDS)
    reason = Reason("terminate_refused", f"AWS refused to terminate it: {cause}", Tone.ALERT)
    return replace(node.back_in_service(reason, now), refusal=refusal)


def _again(
    earlier: Trouble | None, step: Step, cause: str, now: float, limits: tuple[int, int]
) -> Trouble:
    failures = earlier.failures + 1 if earlier else 1
    first, longest = limits
    return Trouble(step, cause, failures, now + min(longest, first << min(failures - 1, 16)))
