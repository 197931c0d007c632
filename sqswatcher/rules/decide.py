"""The one deciding function, shared by the daemon, `--dry-run`, `status` and `why`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from nodecore.settings import Settings
from sqswatcher.rules import (
    held_jobs,
    joining,
    notices,
    reaper,
    reboots,
    retiring,
    serving,
    standby,
)
from sqswatcher.rules.alerts import (
    Concern,
    concerns,
    describe_bug,
    pool_concerns,
    unreadable_records,
)
from sqswatcher.rules.census import Census
from sqswatcher.rules.growth import demand, pools, removed
from sqswatcher.rules.growth.demand import Outlook
from sqswatcher.rules.growth.pools import Pool, PoolVerdict
from sqswatcher.rules.node import LIVE, Node, Reason, State, Step, Tone
from sqswatcher.rules.overdue import hosts, unused, waiting
from sqswatcher.rules.overdue.timers import Timers
from sqswatcher.rules.verdict import Case, Mandate, Verdict, wait
from sqswatcher.rules.world import Books, World

Rule = Callable[[Node, Case], Verdict]

_LIFECYCLE: dict[State, Rule] = {
    State.BOOTING: joining.booting,
    State.ACTIVE: serving.active,
    State.DRAINING: retiring.draining,
    State.DRAINED: retiring.draining,
    State.TERMINATING: retiring.terminating,
}
_REAPER: dict[State, Rule] = {State.REAPING: reaper.reaping, State.SUSPECT: reaper.suspect}


@dataclass(frozen=True)
class Plan:
    books: Books
    """Up to date with the world, before any verdict."""
    verdicts: tuple[Verdict, ...]
    """The next move of each node that the mandate covers."""
    dead_in_hooks: frozenset[str] = frozenset()
    """Instances that a lifecycle hook holds though nothing runs there."""
    concerns: tuple[Concern, ...] = ()
    pools: tuple[PoolVerdict, ...] = ()
    outlook: Outlook = field(default_factory=Outlook)
    held: held_jobs.Review = field(default_factory=held_jobs.Review)
    overdue: tuple[Concern, ...] = ()
    """Unlike `concerns`, these are worked out even while paused."""
    overdue_jobs: tuple[Concern, ...] | None = None
    """The same; None if the waiting jobs were not read."""
    bugs: tuple[Exception, ...] = ()
    """What the rules raised. Each has cost only its own node, or only this pass's launches."""

    def taking(self, step: Step | None) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.step is step]

    @property
    def moves(self) -> bool:
        """Whether some node changes course with no effect, and so is due another verdict."""
        course = attrgetter("state", "order", "reboot")
        return any(course(v.node) != course(self.books.nodes[v.node.id]) for v in self.taking(None))


def decide(world: World, books: Books, settings: Settings, mandate: Mandate) -> Plan:
    census = Census(world, books, settings)
    books = census.take()
    if mandate.whole:
        books = removed.follow_settings(world, books, settings)
    case = Case(world, pools.tally_boots(world, books, settings), settings, mandate, census)
    surveyed = pools.survey(world, case.books, settings) if mandate.whole else {}
    outlook = _outlook(case, surveyed) if mandate.whole else Outlook()
    if books.paused and not mandate.attended:
        plan = Plan(case.books, (), outlook=outlook)
    else:
        plan = _next_moves(case, surveyed, outlook)
    bugs = (*census.faults.values(), *filter(None, [outlook.bug]), *plan.held.bugs)
    plan = replace(plan, bugs=bugs)
    return _with_overdue(plan, case) if mandate.whole else plan


def _outlook(case: Case, surveyed: Mapping[str, Pool]) -> Outlook:
    try:
        return demand.foresee(case, surveyed)
    except Exception as error:
        return demand.failed(case, error)


def _next_moves(case: Case, surveyed: Mapping[str, Pool], outlook: Outlook) -> Plan:
    books = case.books if outlook.stalls is None else replace(case.books, stalls=outlook.stalls)
    case, only = replace(case, books=books, kept=outlook.kept), case.mandate.only
    # Longest idle first, so that those are the ones to go when not all may.
    nodes = sorted(books.nodes.values(), key=lambda node: (node.idle_since or 0, node.id))
    verdicts = [v for node in nodes if (only is None or only(node)) and (v := _judge(node, case))]
    held = held_jobs.review(case)
    worries = (
        *concerns(verdicts, case),
        *pool_concerns(surveyed.values(), outlook),
        *removed.concerns(case.world, books.pools),
        *unreadable_records(case.world),
        *held.concerns,
    )
    steered = _steer(case.world, surveyed, outlook, verdicts)
    return Plan(books, tuple(verdicts), _dead_in_hooks(case), worries, steered, outlook, held)


def _steer(
    world: World, surveyed: Mapping[str, Pool], outlook: Outlook, verdicts: Sequence[Verdict]
) -> tuple[PoolVerdict, ...]:
    # No capacity is asked for in the round in which a terminate call is decided, nor until it ends.
    leaving = {verdict.node.pool for verdict in verdicts if verdict.step is Step.TERMINATE}
    return tuple(
        pools.steer(
            replace(pool, unsettled=pool.unsettled or name in leaving),
            more=outlook.launches.get(name, 0),
            weight=world.shapes[name].weight if name in world.shapes else 1,
        )
        for name, pool in surveyed.items()
    )


def _with_overdue(plan: Plan, case: Case) -> Plan:
    timers, bugs = Timers(case.books.timers, case.now), list(plan.bugs)

    def checked(subject: str, found: Iterator[Concern]) -> tuple[Concern, ...]:
        try:
            return tuple(found)
        except Exception as error:
            bugs.append(error)
            return (
                Concern("rule_failed", f"not checked, because of {describe_bug(error)}", subject),
            )

    nodes = plan.books.with_nodes(verdict.node for verdict in plan.verdicts).nodes.values()
    overdue = list(checked("unused nodes", unused.concerns(case, nodes, timers)))
    for node in nodes:
        if node.id not in case.census.faults:
            overdue += checked(node.label, hosts.concerns(node, case, timers))
    jobs = None
    if case.world.backlog is None:
        timers.keep(waiting.KIND)
    else:
        jobs = checked("waiting jobs", waiting.concerns(case, plan.outlook, timers))
    books = replace(plan.books, timers=timers.running)
    return replace(plan, books=books, overdue=tuple(overdue), overdue_jobs=jobs, bugs=tuple(bugs))


def _judge(node: Node, case: Case) -> Verdict | None:
    """A bug that one node runs into leaves that node as it is, and stops no other."""
    faults = case.census.faults
    if node.id not in faults:
        try:
            rule = _rule_for(node, case)
            return _with_patience(node, _guarded(rule, node, case), case) if rule else None
        except Exception as error:
            faults[node.id] = error
    text = f"left alone, because of {describe_bug(faults[node.id])}"
    return wait(node, Reason("rule_failed", text, Tone.ALERT))


def _dead_in_hooks(case: Case) -> frozenset[str]:
    cloud, found = case.world.cloud, set()
    for instance_id, member in cloud.members.items():
        if member.waiting and not case.mandate.only:
            instance = cloud.instances.get(instance_id)
            over = instance_id in case.books.terminated or (
                instance and (instance.dead or instance.dying)
            )
            never_served = member.lifecycle == "Warmed:Terminating:Wait"
            if over or (never_served and instance_id not in case.host_of_instance):
                found.add(instance_id)
    return frozenset(found)


def _rule_for(node: Node, case: Case) -> Rule | None:
    if node.state not in LIVE:
        return _REAPER.get(node.state)
    cloud = case.world.cloud
    instance = cloud.instances.get(node.instance_id or "")
    member = cloud.members.get(node.instance_id or "")
    leaving = member and member.leaving and not notices.held_by_our_hook(node, case.world)
    if instance and (instance.dying or leaving):
        return reaper.dying
    if not instance or not member:
        return reaper.missing
    if case.mandate.reap_only:
        return None
    if standby.applies(node, case):
        return standby.leave_alone
    if reboots.due(node, case):
        return reboots.rebooted
    if node.notice and node.state in (State.BOOTING, State.ACTIVE):
        return retiring.warned
    return _LIFECYCLE[node.state]


def _guarded(rule: Rule, node: Node, case: Case) -> Verdict:
    """No rule sees a host that is not ours to touch, or whose record cannot be trusted."""
    if why := case.census.off_limits(node.host, node.address):
        return wait(node, Reason("static", f"left alone: {why}"))
    host = case.host(node)
    if host and host.problem:
        return wait(node, Reason("unreadable", f"left alone: {host.problem}", Tone.ALERT), 2)
    return rule(node, case)


def _with_patience(node: Node, verdict: Verdict, case: Case) -> Verdict:
    """A step that failed keeps its complaint, and waits out its back-off."""
    trouble = verdict.node.trouble
    if trouble is None or trouble.step is not verdict.step:
        return verdict
    if case.now < trouble.retry_at and not case.mandate.attended:
        return replace(
            wait(node, trouble.reason, trouble.retry_at - case.now), eviction=verdict.eviction
        )
    return replace(verdict, node=replace(verdict.node, reason=trouble.reason))
