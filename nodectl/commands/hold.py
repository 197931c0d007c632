"""`nodectl hold` and `release`."""

from collections.abc import Sequence

from nodectl.commands.node_changes import print_request, print_result
from nodectl.session import Session
from sqswatcher.api import hold as api
from sqswatcher.api.node_changes import ChangedNodes


def hold(session: Session, hosts: Sequence[str], *, seconds: float | None, why: str | None) -> None:
    _print(session, "hold", api.hold(session.cluster, hosts, seconds=seconds, why=why))


def release(session: Session, hosts: Sequence[str]) -> None:
    _print(session, "release", api.release(session.cluster, hosts))


def _print(session: Session, verb: str, changed: ChangedNodes) -> None:
    print_request(session, verb, changed)
    if not session.dry_run:
        print_result(session.out, changed.nodes)
