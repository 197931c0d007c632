"""`nodectl reap-dead`."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from nodecore.durations import format_duration
from nodecore.errors import NodectlError, SettingsError
from nodectl import selection
from nodectl.selection import Word
from nodectl.session import Session
from sqswatcher.ledger.upkeep import tidy
from sqswatcher.rules.node import Node, State
from sqswatcher.rules.verdict import Mandate, describe_eviction

# How long to keep at hosts that the scheduler has yet to let go of.
PATIENCE_SECONDS = 45
# Reasons for which a dead node stays on the books though there is nothing more to do now.
_SETTLED = {"name_taken", "reserved", "static"}


@dataclass(frozen=True)
class JobLine:
    id: str
    owner: str
    age_seconds: int | None
    fate: str
    note: str = ""


@dataclass(frozen=True)
class HostLine:
    host: str | None
    instance_id: str | None
    reason: str
    jobs: Sequence[JobLine] = ()


@dataclass
class Findings:
    nodes: list[Node]
    reaped: list[HostLine] = field(default_factory=list)
    unfinished: list[HostLine] = field(default_factory=list)
    """Dead, and still in the scheduler."""
    left: list[HostLine] = field(default_factory=list)
    """Dying, doubtful, or not yet removable."""
    failure: NodectlError | None = None
    """What cut the work short."""


def reap_dead(session: Session, hosts: Sequence[str], *, requeue: bool, quiet: bool) -> None:
    words = [selection.parse(host) for host in hosts]

    def named(node: Node) -> bool:
        return any(word.covers(node.host, node.instance_id) for word in words)

    mandate = Mandate(named if words else None, reap_only=True, requeue=requeue, attended=not quiet)
    findings = _foresee(session, mandate) if session.dry_run else _reap(session, mandate)
    suspects = [n for n in findings.nodes if n.state is State.SUSPECT and (not words or named(n))]
    findings.left += [
        _line(node)
        for node in findings.nodes
        if node.state is not State.SUSPECT and node.reason.code in ("awaiting_end", "unlisted")
    ]
    session.out.data(
        {
            "dry_run": session.dry_run,
            "reaped": list(map(asdict, findings.reaped)),
            "unfinished": list(map(asdict, findings.unfinished)),
            "left": list(map(asdict, findings.left)),
            "suspects": [asdict(_line(node)) for node in suspects],
        }
    )
    _print(session, findings, [] if quiet else suspects, quiet=quiet)
    _warn_of_held_jobs(session, findings)
    if findings.failure:
        raise findings.failure
    problems = [f"{line.host} is not cleared: {line.reason}" for line in findings.unfinished]
    if not (quiet and session.ledger.books.paused()):
        problems += [p for word in words if word.exact for p in _not_dead(session, word, findings)]
    if problems:
        more = f" (and {len(problems) - 3} more)" if len(problems) > 3 else ""
        raise NodectlError("; ".join(problems[:3]) + more)


def _run_passes(session: Session, mandate: Mandate) -> dict[int, Node]:
    """Returns each node as it was last seen, the gone included."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    seen: dict[int, Node] = {}
    while True:
        result = session.reconciler.run(mandate)
        session.run_errands(result.errands)
        seen = {n.id: n for n in seen.values() if n.state is State.GONE} | dict(result.books.nodes)
        waiting = [v.node for v in result.plan.verdicts if v.node.state is State.REAPING]
        hopeful = [n for n in waiting if not n.trouble and n.reason.code not in _SETTLED]
        if not hopeful or time.monotonic() > deadline:
            return seen
        time.sleep(0.5)


def _reap(session: Session, mandate: Mandate) -> Findings:
    began, books = time.time(), session.ledger.books
    try:
        findings = Findings(list(_run_passes(session, mandate).values()))
    except SettingsError:
        raise
    except NodectlError as error:
        # Jobs may have been deleted already, and must still be listed.
        findings = Findings(list(books.load().nodes.values()), failure=error)
    session.ledger.locks.nudge_daemon()
    if not findings.failure and not session.ledger.locks.daemon_running():
        tidy(session.ledger.database, session.settings.cluster.keep_history)
    ended = [node for node in findings.nodes if node.ending and node.reason.code != "alive"]
    done = [node for node in ended if node.state is State.GONE]
    acting = mandate.attended or not books.paused()
    waiting = [
        n
        for n in ended
        if acting and n.state is State.REAPING and (not mandate.only or mandate.only(n))
    ]
    jobs: dict[int, list[JobLine]] = {node.id: [] for node in (*done, *waiting)}
    for job in session.ledger.history.departed(jobs):
        if job.at >= began:
            age = _age(job.started_at, job.at)
            jobs[job.node_id].append(JobLine(job.job, job.owner, age, job.fate, job.note))
    cancelled = {
        event.node_id: event.reason.text
        for event in session.ledger.history.events([node.id for node in done], None)
        if event.state is State.REAPING and event.reason.code == "evicting"
    }
    for node in done:
        story = filter(None, [node.eviction_cause, cancelled.get(node.id), node.reason.text])
        findings.reaped.append(_line(node, jobs[node.id], "; ".join(story)))
    for node in waiting:
        group = findings.left if node.reason.code in _SETTLED else findings.unfinished
        group.append(_line(node, jobs[node.id]))
    return findings


def _foresee(session: Session, mandate: Mandate) -> Findings:
    _, plan = session.foresee(mandate)
    if plan.books.paused and not mandate.attended:
        return Findings([])
    findings = Findings(list(plan.books.with_nodes(v.node for v in plan.verdicts).nodes.values()))
    fate = "requeued if rerunnable, else deleted" if mandate.requeue else "deleted"
    for verdict in plan.verdicts:
        if verdict.node.state is State.REAPING:
            jobs = verdict.eviction.jobs if verdict.eviction else ()
            lines = [JobLine(j.id, j.owner, _age(j.started_at, time.time()), fate) for j in jobs]
            reason = verdict.node.reason.text
            if verdict.eviction and verdict.eviction.reservations:
                cancelled = describe_eviction(replace(verdict.eviction, jobs=()))
                reason = f"{verdict.node.eviction_cause}; {cancelled}"
            group = findings.reaped if verdict.step else findings.left
            group.append(_line(verdict.node, lines, reason))
    return findings


def _warn_of_held_jobs(session: Session, findings: Findings) -> None:
    """Without sqswatcher no watcher is heard, so nothing may ever show that an old run is over."""
    cleared = {job.id for line in findings.reaped for job in line.jobs}
    if cleared and not session.dry_run and not session.ledger.locks.daemon_running():
        command = session.reconciler.outside.scheduler.traits.release_command
        for job, held in session.ledger.books.load().held_jobs.items():
            if job in cleared:
                session.out.warn(
                    f"job {job} is held. Once none of it runs on {', '.join(held.hosts)},"
                    f" run: {command} {job}"
                )


def _not_dead(session: Session, word: Word, findings: Findings) -> list[str]:
    """Why a host that was named outright has not been reaped. One reaped earlier is no failure."""
    accounted = [*findings.reaped, *findings.unfinished]
    if any(word.covers(line.host, line.instance_id) for line in accounted):
        return []
    if nodes := word.among(findings.nodes):
        return [
            f"{n.label} is not known to be dead: it is {n.state}; {n.reason.text}" for n in nodes
        ]
    return [] if word.among(session.ledger.books.gone()) else [str(word.unknown(findings.nodes))]


def _line(node: Node, jobs: Sequence[JobLine] = (), reason: str | None = None) -> HostLine:
    return HostLine(node.host, node.instance_id, reason or node.reason.text, jobs)


def _age(started_at: float | None, at: float) -> int | None:
    return max(0, round(at - started_at)) if started_at else None


def _print(session: Session, findings: Findings, suspects: list[Node], *, quiet: bool) -> None:
    out = session.out
    others = [line for line in (*findings.unfinished, *findings.left) if line.jobs or not quiet]
    if (quiet or findings.failure) and not findings.reaped and not others:
        return
    count = len(findings.reaped)
    verb = "would reap" if session.dry_run else "reaped"
    out.headline(f"{verb} {count} dead host{'s' * (count != 1)}" if count else "nothing to reap")
    for prefix, lines in (("", findings.reaped), ("Left ", others)):
        for line in lines:
            name = " ".join(filter(None, [line.host, line.instance_id and f"({line.instance_id})"]))
            out.line(f"{prefix}{name}: {line.reason}")
            for job in line.jobs:
                age = "" if job.age_seconds is None else f", {format_duration(job.age_seconds)} old"
                note = f" ({job.note})" if job.note else ""
                out.line(f"job {job.id} of {job.owner}{age}: {job.fate}{note}", indent=2)
    for node in suspects:
        out.line(f"Left suspect {node.host}: {node.reason.text}")
