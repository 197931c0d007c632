"""`nodectl pause` and `resume`. They need only the ledger, so they work in any outage."""

import contextlib
from dataclasses import replace

from nodecore.logs import printable
from nodectl.session import Session
from sqswatcher.rules import orders
from sqswatcher.rules.growth import pools
from sqswatcher.rules.node import Reason


def pause(session: Session, why: str | None) -> None:
    paused = f"by {session.operator}: {printable(why)}" if why else f"by {session.operator}"
    if not session.dry_run:
        session.ledger.books.set_paused(paused, Reason("paused", f"paused {paused}"))
        with session.ledger.locks.for_pass():
            pass  # a pass that began before the pause has now ended
    _report(session, paused, "would pause" if session.dry_run else f"paused {paused}")


def resume(session: Session) -> None:
    ledger, reason = session.ledger, Reason("resumed", f"resumed by {session.operator}")
    with contextlib.nullcontext() if session.dry_run else ledger.locks.for_pass():
        books = ledger.books.load()
        halted = {n: r for n, r in books.pools.items() if r.breaker or r.setback or r.trouble}
        stalls = {key: stall for key, stall in books.stalls.items() if not stall.bar}
        if not books.paused and not halted and stalls == books.stalls:
            _report(session, None, "not paused")
            return
        restored = books.nodes.values() if books.restored else ()
        reduced = [new for node in restored if (new := orders.after_restore(node)) is not node]
        if not session.dry_run:
            forgiven = {n: pools.forgiven(r, books.next_id, reason) for n, r in halted.items()}
            after = replace(books, pools={**books.pools, **forgiven}, stalls=stalls)
            ledger.books.save(books, after.with_nodes(reduced))
            if books.paused:
                ledger.books.set_paused(None, reason)
    launches = f"; launches may go on in {', '.join(halted)}" if halted else ""
    _report(session, None, f"{'would resume' if session.dry_run else 'resumed'}{launches}")
    for node in reduced:
        session.out.line(
            f"{node.label} stays drained, without the backup's deadline or --terminate;"
            " drain it again if that is still wanted, or undrain it"
        )


def _report(session: Session, paused: str | None, text: str) -> None:
    if not session.dry_run:
        session.ledger.locks.nudge_daemon()
    session.out.data({"dry_run": session.dry_run, "paused": paused})
    session.out.headline(text)
