"""The one deciding function, shared by the daemon, `--dry-run`, `status` and `why`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter

from nodecore.settings import Settings
from sqswatcher.rules import notices, reaper, reboots, retiring, serving
from sqswatcher.rules.alerts import Concern, concerns
from sqswatcher.rules.census import Census
from sqswatcher.rules.node import LIVE, Node, Reason, State, Step, Tone
from sqswatcher.rules.verdict import Case, Mandate, Verdict, wait
from sqswatcher.rules.world import Books, World

Rule = Callable[[Node, Case], Verdict]

_LIFECYCLE: dict[State, Rule] = {
    State.BOOTING: serving.booting,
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

    def taking(self, step: Step | None) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.step is step]

    @property
    def moves(self) -> bool:
        """Whether some node changes course with no effect, and so is due another verdict."""
        course = attrgetter("state", "order", "rebooted_at")
        return any(course(v.node) != course(self.books.nodes[v.node.id]) for v in self.taking(None))


def decide(world: World, books: Books, settings: Settings, mandate: Mandate) -> Plan:
    census = Census(world, books, settings)
    case = Case(world, census.take(), settings, mandate, census)
    if books.paused and not mandate.attended:
        return Plan(case.books, ())
    verdicts = []
    # Longest idle first, so that those are the ones to go when not all may.
    for node in sorted(case.books.nodes.values(), key=lambda n: (n.idle_since or 0, n.id)):
        if (mandate.only is None or mandate.only(node)) and (rule := _rule_for(node, case)):
            verdicts.append(_with_patience(node, _guarded(rule, node, case), case))
    return Plan(case.books, tuple(verdicts), _dead_in_hooks(case), tuple(concerns(verdicts, case)))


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
    if node.rebooted_at is not None:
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
