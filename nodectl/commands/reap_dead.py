"""`nodectl reap-dead`."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from nodecore.durations import format_duration
from nodecore.errors import NodectlError, SettingsError
from nodectl import selection
from nodectl.selection import HostSelector
from nodectl.session import Session
from sqswatcher.ledger.maintenance import prune_history
from sqswatcher.model.node import Node, NodeState
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.rules.context import PassOptions
from sqswatcher.rules.decision import describe_eviction

# How long to keep at hosts that the scheduler has yet to let go of.
TIMEOUT_SECONDS = 45
# Reasons for which a dead node stays on the books though there is nothing more to do now.
_NOTHING_TO_DO = {ReasonCode.NAME_TAKEN, ReasonCode.RESERVED, ReasonCode.STATIC}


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
class ReapResult:
    nodes: list[Node]
    reaped: list[HostLine] = field(default_factory=list)
    unfinished: list[HostLine] = field(default_factory=list)
    """Dead, and still in the scheduler."""
    left: list[HostLine] = field(default_factory=list)
    """Dying, doubtful, or not yet removable."""
    failure: NodectlError | None = None
    """What cut the work short."""


def reap_dead(session: Session, hosts: Sequence[str], *, requeue: bool, quiet: bool) -> None:
    selectors = [selection.parse(host) for host in hosts]

    def named(node: Node) -> bool:
        return any(selector.covers(node.host, node.instance_id) for selector in selectors)

    pass_options = PassOptions(
        named if selectors else None, reap_only=True, requeue=requeue, interactive=not quiet
    )
    findings = _dry_run(session, pass_options) if session.dry_run else _reap(session, pass_options)
    suspects = [
        n for n in findings.nodes if n.state is NodeState.SUSPECT and (not selectors or named(n))
    ]
    findings.left += [
        _line(node)
        for node in findings.nodes
        if node.state is not NodeState.SUSPECT
        and node.reason.code in (ReasonCode.AWAITING_END, ReasonCode.UNLISTED)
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
    if not (quiet and session.ledger.state.paused()):
        problems += [
            p
            for selector in selectors
            if selector.exact
            for p in _not_dead(session, selector, findings)
        ]
    if problems:
        more = f" (and {len(problems) - 3} more)" if len(problems) > 3 else ""
        raise NodectlError("; ".join(problems[:3]) + more)


def _run_passes(session: Session, pass_options: PassOptions) -> dict[int, Node]:
    """Returns each node as it was last seen, the gone included."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    seen: dict[int, Node] = {}
    while True:
        result = session.reconciler.run(pass_options)
        session.run_deferred(result.deferred)
        seen = {n.id: n for n in seen.values() if n.state is NodeState.GONE} | dict(
            result.stored.nodes
        )
        waiting = [v.node for v in result.plan.decisions if v.node.state is NodeState.REAPING]
        hopeful = [
            n for n in waiting if not n.action_failure and n.reason.code not in _NOTHING_TO_DO
        ]
        if not hopeful or time.monotonic() > deadline:
            return seen
        time.sleep(0.5)


def _reap(session: Session, pass_options: PassOptions) -> ReapResult:
    began, stored = time.time(), session.ledger.state
    try:
        findings = ReapResult(list(_run_passes(session, pass_options).values()))
    except SettingsError:
        raise
    except NodectlError as error:
        # Jobs may have been deleted already, and must still be listed.
        findings = ReapResult(list(stored.load().nodes.values()), failure=error)
    session.ledger.locks.request_pass()
    if not findings.failure and not session.ledger.locks.daemon_running():
        prune_history(session.ledger.database, session.settings.cluster.keep_history)
    ended = [
        node
        for node in findings.nodes
        if node.death_evidence and node.reason.code is not ReasonCode.ALIVE
    ]
    done = [node for node in ended if node.state is NodeState.GONE]
    acting = pass_options.interactive or not stored.paused()
    waiting = [
        n
        for n in ended
        if acting
        and n.state is NodeState.REAPING
        and (not pass_options.only or pass_options.only(n))
    ]
    jobs: dict[int, list[JobLine]] = {node.id: [] for node in (*done, *waiting)}
    for job in session.ledger.history.evicted_jobs(jobs):
        if job.at >= began:
            age = _age(job.started_at, job.at)
            jobs[job.node_id].append(JobLine(job.job, job.owner, age, job.fate, job.note))
    cancelled = {
        event.node_id: event.reason.text
        for event in session.ledger.history.events([node.id for node in done], None)
        if event.state is NodeState.REAPING and event.reason.code is ReasonCode.EVICTING
    }
    for node in done:
        story = filter(None, [node.eviction_cause, cancelled.get(node.id), node.reason.text])
        findings.reaped.append(_line(node, jobs[node.id], "; ".join(story)))
    for node in waiting:
        group = findings.left if node.reason.code in _NOTHING_TO_DO else findings.unfinished
        group.append(_line(node, jobs[node.id]))
    return findings


def _dry_run(session: Session, pass_options: PassOptions) -> ReapResult:
    _, plan = session.preview(pass_options)
    if plan.stored.paused and not pass_options.interactive:
        return ReapResult([])
    findings = ReapResult(
        list(plan.stored.with_nodes(v.node for v in plan.decisions).nodes.values())
    )
    fate = "requeued if rerunnable, else deleted" if pass_options.requeue else "deleted"
    for decision in plan.decisions:
        if decision.node.state is NodeState.REAPING:
            jobs = decision.eviction.jobs if decision.eviction else ()
            lines = [JobLine(j.id, j.owner, _age(j.started_at, time.time()), fate) for j in jobs]
            reason = decision.node.reason.text
            if decision.eviction and decision.eviction.reservations:
                cancelled = describe_eviction(replace(decision.eviction, jobs=()))
                reason = f"{decision.node.eviction_cause}; {cancelled}"
            group = findings.reaped if decision.action else findings.left
            group.append(_line(decision.node, lines, reason))
    return findings


def _warn_of_held_jobs(session: Session, findings: ReapResult) -> None:
    """Without sqswatcher no watcher is heard, so nothing may ever show that an old run is over."""
    cleared = {job.id for line in findings.reaped for job in line.jobs}
    if cleared and not session.dry_run and not session.ledger.locks.daemon_running():
        command = session.reconciler.adapters.scheduler.capabilities.release_command
        for job, held in session.ledger.state.load().held_jobs.items():
            if job in cleared:
                session.out.warn(
                    f"job {job} is held. Once none of it runs on {', '.join(held.hosts)},"
                    f" run: {command} {job}"
                )


def _not_dead(session: Session, selector: HostSelector, findings: ReapResult) -> list[str]:
    """Why a host that was named outright has not been reaped. One reaped earlier is no failure."""
    accounted = [*findings.reaped, *findings.unfinished]
    if any(selector.covers(line.host, line.instance_id) for line in accounted):
        return []
    if nodes := selector.among(findings.nodes):
        return [
            f"{n.label} is not known to be dead: it is {n.state}; {n.reason.text}" for n in nodes
        ]
    return (
        []
        if selector.among(session.ledger.state.gone())
        else [str(selector.unknown(findings.nodes))]
    )


def _line(node: Node, jobs: Sequence[JobLine] = (), reason: str | None = None) -> HostLine:
    return HostLine(node.host, node.instance_id, reason or node.reason.text, jobs)


def _age(started_at: float | None, at: float) -> int | None:
    return max(0, round(at - started_at)) if started_at else None


def _print(session: Session, findings: ReapResult, suspects: list[Node], *, quiet: bool) -> None:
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
