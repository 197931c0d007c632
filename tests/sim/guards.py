"""Removes each safety guard in turn, to show that the simulation would notice."""

import contextlib
import pkgutil
from dataclasses import dataclass, replace
from unittest import mock

from schedulers.values import Eviction
from sqswatcher.intake.fields import UnreadableError
from sqswatcher.rules.node import Step
from sqswatcher.rules.verdict import Verdict
from tests.sim.promises import BrokenPromiseError
from tests.sim.run import simulate

RULES = "sqswatcher.rules"


@dataclass(frozen=True)
class Guard:
    promise: str
    """The one that breaks without it."""
    targets: str
    """The dotted names under which it is called, with spaces between."""
    without: object
    """What is called instead. It is given the real function first."""

    @contextlib.contextmanager
    def removed(self):
        real = pkgutil.resolve_name(self.targets.split()[0])

        def stand_in(*arguments, **options):
            return self.without(real, *arguments, **options)

        with contextlib.ExitStack() as patches:
            for target in self.targets.split():
                patches.enter_context(mock.patch(target, stand_in))
            yield

    def first_to_catch(self, premises, seeds):
        """The first seed in which its promise breaks for want of it, and how."""
        for seed in seeds:
            try:
                with self.removed():
                    simulate(premises, seed)
            except BrokenPromiseError as error:
                if error.promise == self.promise:
                    simulate(premises, seed)  # which must pass, or it was not the guard's doing
                    return seed, error
        return None


def always(answer):
    return lambda *_, **__: answer


def forgetting(**facts):
    """For a rule whose first argument is a node."""
    return lambda real, node, *rest: real(replace(node, **facts), *rest)


def with_the_earlier_jobs(real, run, *arguments):
    earlier, outcome = run._world.scheduler.hosts, real(run, *arguments)
    hosts = outcome.snapshot.hosts.items()
    stale = {name: replace(host, jobs=earlier.get(name, host).jobs) for name, host in hosts}
    return replace(outcome, snapshot=replace(outcome.snapshot, hosts=stale))


def never_purging(real, rule, node, case):
    verdict = real(rule, node, case)
    return replace(verdict, step=None) if verdict.step is Step.PURGE else verdict


def evicting_first(_, node, host, _case):
    return Verdict(node, Step.EVICT, Eviction(host.name, host.jobs))


def acknowledging_first(real, receiver, deliveries, **options):
    receiver._queue.acknowledge(deliveries)
    real(receiver, deliveries, **options)


def blind_to_reservations(real, world, *rest):
    hosts = {name: replace(host, reservations=()) for name, host in world.scheduler.hosts.items()}
    return real(replace(world, scheduler=replace(world.scheduler, hosts=hosts)), *rest)


def deaf_to_watchers(real, world, books, *rest):
    return real(world, replace(books, reports={}), *rest)


def unpaused(real, world, books, *rest):
    plan = real(world, replace(books, paused=None), *rest)
    return replace(plan, books=replace(plan.books, paused=books.paused))


def raising(_, inbox, message_id, sent_at, body, cause):
    raise UnreadableError(cause)


PASS = "sqswatcher.passes.reconciler"
GUARDS = {
    "the read after the fence": Guard(
        "P1", f"{PASS}._Pass._change_scheduler", with_the_earlier_jobs
    ),
    "the second witness": Guard("P1", f"{RULES}.silence._unless_witnessed", always(None)),
    "waiting for dead_after": Guard("P1", f"{RULES}.silence._condemned", always(True)),
    "the mass-failure guard": Guard("P3", f"{RULES}.mass_failure.too_many", always(False)),
    "sparing the heir's own jobs": Guard("P1", f"{RULES}.reaper._predates", always(True)),
    "respect for reservations": Guard("P1", f"{PASS}.decide", blind_to_reservations),
    "keeping hooks alive": Guard(
        "P1", "sqswatcher.passes.hooks.HookKeeper.keep_alive", always(None)
    ),
    "purging the dead": Guard("P2", f"{RULES}.decide._guarded", never_purging),
    "asking the watcher": Guard("P3", f"{PASS}.decide", deaf_to_watchers),
    "the ownership test": Guard("P4", f"{RULES}.census.Census.off_limits", always(None)),
    "hold": Guard("P4", f"{RULES}.idleness.obstacle", forgetting(hold=None)),
    "pause": Guard("P4", f"{PASS}.decide", unpaused),
    "respect for Standby": Guard("P4", f"{RULES}.standby.applies", always(False)),
    "respect for an administrator's fence": Guard(
        "P4", f"{RULES}.idleness.obstacle", forgetting(admin_fence=())
    ),
    "telling an administrator's fence from ours": Guard(
        "P4", "schedulers.values.Host.our_fence", lambda _, host, __: host.closed_gates
    ),
    "waiting for EC2 before requeueing": Guard(
        "P5", f"{RULES}.retiring._terminate_first", evicting_first
    ),
    "holding a requeued job": Guard("P5", f"{RULES}.held_jobs._is_clear", always(True)),
    "commit before acknowledge": Guard(
        "P6", "sqswatcher.intake.receiver.Receiver._take", acknowledging_first
    ),
    "the single decrement": Guard(
        "P6", f"{RULES}.capacity.in_doubt {RULES}.retiring.in_doubt", always(False)
    ),
    "setting junk aside": Guard("P7", "sqswatcher.ledger.inbox.Inbox.put_aside", raising),
}
