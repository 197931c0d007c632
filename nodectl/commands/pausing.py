"""`nodectl pause` and `resume`. They need only the ledger, so they work in any outage."""

from nodecore.logs import printable
from nodectl.session import Session
from sqswatcher.rules.node import Reason


def pause(session: Session, why: str | None) -> None:
    paused = f"by {session.operator}: {printable(why)}" if why else f"by {session.operator}"
    if not session.dry_run:
        session.ledger.books.set_paused(paused, Reason("paused", f"paused {paused}"))
        with session.ledger.locks.for_pass():
            pass  # a pass that began before the pause has now ended
    _report(session, paused, "would pause" if session.dry_run else f"paused {paused}")


def resume(session: Session) -> None:
    if not session.ledger.books.paused():
        _report(session, None, "not paused")
    elif session.dry_run:
        _report(session, None, "would resume")
    else:
        session.ledger.books.set_paused(None, Reason("resumed", f"resumed by {session.operator}"))
        _report(session, None, "resumed")


def _report(session: Session, paused: str | None, text: str) -> None:
    if not session.dry_run:
        session.ledger.locks.nudge_daemon()
    session.out.data({"dry_run": session.dry_run, "paused": paused})
    session.out.headline(text)
