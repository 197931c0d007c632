"""The rule for an instance that someone has put in Standby: it is theirs until it comes back."""

from sqswatcher.rules.capacity import in_doubt
from sqswatcher.rules.node import Cause, Node, Reason, State
from sqswatcher.rules.verdict import Case, Verdict, undo, wait

_STANDBY = Reason("standby", "it is in Standby, so it is left alone")


def applies(node: Node, case: Case) -> bool:
    """An operator's order is still carried out, and a terminate call is still followed up."""
    ordered = node.order and node.order.cause is Cause.OPERATOR
    called = node.termination and (node.termination.accepted or in_doubt(node, case.world))
    return case.world.cloud.members[node.instance_id or ""].standby and not (ordered or called)


def leave_alone(node: Node, case: Case) -> Verdict:
    if node.order:
        return Verdict(node.back_in_service(_STANDBY, case.now))
    in_service = node.state in (State.BOOTING, State.ACTIVE)
    return (undo(node, case.host(node)) if in_service else None) or wait(node, _STANDBY)
