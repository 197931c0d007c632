"""Clears dead hosts and their jobs from the scheduler, without waiting for the daemon."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nodecore.errors import NodectlError, SettingsError
from sqswatcher.api import selection
from sqswatcher.api.cluster import Cluster
from sqswatcher.api.selection import HostSelector
from sqswatcher.api.views import ReapedHost, ReapedJob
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
class ReapResult:
    reaped: Sequence[ReapedHost]
    unfinished: Sequence[ReapedHost]
    """Dead, and still in the scheduler."""
    left: Sequence[ReapedHost]
    """Dying, not proven dead, or not yet removable."""
    suspects: Sequence[ReapedHost]
    failure: NodectlError | None
    """What cut the work short."""
    problems: Sequence[str]
    """A sentence for each host that should have been reaped, and was not."""


@dataclass
class _Findings:
    nodes: list[Node]
    reaped: list[ReapedHost] = field(default_factory=list)
    unfinished: list[ReapedHost] = field(default_factory=list)
    left: list[ReapedHost] = field(default_factory=list)
    failure: NodectlError | None = None


def reap_dead(
    cluster: Cluster, hosts: Sequence[str], *, requeue: bool, interactive: bool
) -> ReapResult:
    """Unless it is `interactive`, it obeys `pause` and back-offs, as the daemon does."""
    selectors = [selection.parse(host) for host in hosts]

    def named(node: Node) -> bool:
        return any(selector.covers(node.host, node.instance_id) for selector in selectors)

    pass_options = PassOptions(
        named if selectors else None, reap_only=True, requeue=requeue, interactive=interactive
    )
    findings = _dry_run(cluster, pass_options) if cluster.dry_run else _reap(cluster, pass_options)
    suspects = []
    for node in findings.nodes:
        if node.state is NodeState.SUSPECT:
            suspects += [_line(node)] if not selectors or named(node) else []
        elif node.reason.code in (ReasonCode.AWAITING_END, ReasonCode.UNLISTED):
            findings.left.append(_line(node))
    problems = [f"{line.host} is not cleared: {line.reason}" for line in findings.unfinished]
    if not findings.failure and (interactive or not cluster.ledger.state.paused()):
        for selector in selectors:
            problems += _not_dead(cluster, selector, findings) if selector.exact else []
    return ReapResult(
        findings.reaped, findings.unfinished, findings.left, suspects, findings.failure, problems
    )


def held_job_advice(cluster: Cluster, result: ReapResult) -> list[str]:
    """Without sqswatcher no watcher is heard, so nothing may ever show that an old run is over."""
    cleared = {job.id for host in result.reaped for job in host.jobs}
    if not cleared or cluster.dry_run or cluster.ledger.locks.daemon_running():
        return []
    command = cluster.adapters.scheduler.capabilities.release_command
    return [
        f"job {job} is held. Once none of it runs on {', '.join(held.hosts)}, run: {command} {job}"
        for job, held in cluster.ledger.state.load().held_jobs.items()
        if job in cleared
    ]


def _run_passes(cluster: Cluster, pass_options: PassOptions) -> dict[int, Node]:
    """Returns each node as it was last seen, the gone included."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    seen: dict[int, Node] = {}
    while True:
        result = cluster.run_pass(pass_options)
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


def _reap(cluster: Cluster, pass_options: PassOptions) -> _Findings:
    began, stored = time.time(), cluster.ledger.state
    try:
        findings = _Findings(list(_run_passes(cluster, pass_options).values()))
    except SettingsError:
        raise
    except NodectlError as error:
        # Jobs may have been deleted already, and must still be listed.
        findings = _Findings(list(stored.load().nodes.values()), failure=error)
    cluster.ledger.locks.request_pass()
    if not findings.failure and not cluster.ledger.locks.daemon_running():
        prune_history(cluster.ledger.database, cluster.settings.cluster.keep_history)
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
    jobs: dict[int, list[ReapedJob]] = {node.id: [] for node in (*done, *waiting)}
    for job in cluster.ledger.history.evicted_jobs(jobs):
        if job.at >= began:
            age = _age(job.started_at, job.at)
            jobs[job.node_id].append(ReapedJob(job.job, job.owner, age, job.fate, job.note))
    cancelled = {
        event.node_id: event.reason.text
        for event in cluster.ledger.history.events([node.id for node in done], None)
        if event.state is NodeState.REAPING and event.reason.code is ReasonCode.EVICTING
    }
    for node in done:
        story = filter(None, [node.eviction_cause, cancelled.get(node.id), node.reason.text])
        findings.reaped.append(_line(node, jobs[node.id], "; ".join(story)))
    for node in waiting:
        group = findings.left if node.reason.code in _NOTHING_TO_DO else findings.unfinished
        group.append(_line(node, jobs[node.id]))
    return findings


def _dry_run(cluster: Cluster, pass_options: PassOptions) -> _Findings:
    _, plan = cluster.preview(pass_options)
    if plan.stored.paused and not pass_options.interactive:
        return _Findings([])
    findings = _Findings(
        list(plan.stored.with_nodes(v.node for v in plan.decisions).nodes.values())
    )
    fate = "requeued if rerunnable, else deleted" if pass_options.requeue else "deleted"
    for decision in plan.decisions:
        if decision.node.state is NodeState.REAPING:
            jobs = decision.eviction.jobs if decision.eviction else ()
            lines = [ReapedJob(j.id, j.owner, _age(j.started_at, time.time()), fate) for j in jobs]
            reason = decision.node.reason.text
            if decision.eviction and decision.eviction.reservations:
                cancelled = describe_eviction(replace(decision.eviction, jobs=()))
                reason = f"{decision.node.eviction_cause}; {cancelled}"
            group = findings.reaped if decision.action else findings.left
            group.append(_line(decision.node, lines, reason))
    return findings


def _not_dead(cluster: Cluster, selector: HostSelector, findings: _Findings) -> list[str]:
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
        if selector.among(cluster.ledger.state.gone())
        else [str(selector.unknown(findings.nodes))]
    )


def _line(node: Node, jobs: Sequence[ReapedJob] = (), reason: str | None = None) -> ReapedHost:
    return ReapedHost(node.host, node.instance_id, reason or node.reason.text, jobs)


def _age(started_at: float | None, at: float) -> int | None:
    return max(0, round(at - started_at)) if started_at else None
