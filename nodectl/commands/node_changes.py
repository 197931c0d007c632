"""The output that `drain`, `undrain`, `hold` and `release` share."""

from collections.abc import Sequence

from nodecore.errors import NodectlError
from nodecore.text import first_few
from nodectl.output import Output
from nodectl.session import Session
from sqswatcher.api.node_changes import ChangedNodes
from sqswatcher.api.views import NodeSummary
from sqswatcher.model.node import Node

MAX_FAILURES = 3


def print_request(session: Session, verb: str, changed: ChangedNodes) -> None:
    out = session.out
    out.headline(f"would {verb}" if session.dry_run else verb)
    if session.dry_run:
        out.data({"dry_run": True, "nodes": list(map(NodeSummary.of, changed.nodes))})
        for node in changed.nodes:
            out.line(f"{node.label}, which has {', '.join(changed.work[node.id]) or 'no job'}")


def print_result(out: Output, nodes: Sequence[Node], failures: Sequence[str] = ()) -> None:
    out.data({"dry_run": False, "nodes": list(map(NodeSummary.of, nodes))})
    for node in nodes:
        out.line(f"{node.label} is {node.state}: {node.reason.text}")
    if failures:
        raise NodectlError(first_few(failures, MAX_FAILURES))
