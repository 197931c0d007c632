"""`nodectl pause` and `resume`. They need only the ledger, so they work in any outage."""

import contextlib
from dataclasses import replace

from nodecore.text import printable
from nodectl.session import Session
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules import operator
from sqswatcher.rules.scaling import pools


def pause(session: Session, why: str | None) -> None:
    paused = f"by {session.operator}: {printable(why)}" if why else f"by {session.operator}"
    if not session.dry_run:
        session.ledger.state.set_paused(paused, Reason(ReasonCode.PAUSED, f"paused {paused}"))
        with session.ledger.locks.for_pass():
            pass  # a pass that began before the pause has now ended
    _report(session, paused, "would pause" if session.dry_run else f"paused {paused}")


def resume(session: Session) -> None:
    ledger, reason = session.ledger, Reason(ReasonCode.RESUMED, f"resumed by {session.operator}")
    with contextlib.nullcontext() if session.dry_run else ledger.locks.for_pass():
        stored = ledger.state.load()
        halted = {
            n: r for n, r in stored.pools.items() if r.breaker or r.launch_backoff or r.api_backoff
        }
        stalls = {key: stall for key, stall in stored.stalls.items() if not stall.block}
        if not stored.paused and not halted and stalls == stored.stalls:
            _report(session, None, "not paused")
            return
        restored = stored.nodes.values() if stored.restored else ()
        reduced = [new for node in restored if (new := operator.after_restore(node)) is not node]
        if not session.dry_run:
            reset = {n: pools.reset_backoffs(r, stored.next_id, reason) for n, r in halted.items()}
            after = replace(stored, pools={**stored.pools, **reset}, stalls=stalls)
            ledger.state.save(stored, after.with_nodes(reduced))
            if stored.paused:
                ledger.state.set_paused(None, reason)
    launches = f"; launches may go on in {', '.join(halted)}" if halted else ""
    _report(session, None, f"{'would resume' if session.dry_run else 'resumed'}{launches}")
    for node in reduced:
        session.out.line(
            f"{node.label} stays drained, without the backup's deadline or --terminate;"
            " drain it again if that is still wanted, or undrain it"
        )


def _report(session: Session, paused: str | None, text: str) -> None:
    if not session.dry_run:
        session.ledger.locks.request_pass()
    session.out.data({"dry_run": session.dry_run, "paused": paused})
    session.out.headline(text)
