"""Removes each safety guard in turn, to show that the simulation would notice."""

import contextlib
import inspect
import textwrap
from dataclasses import dataclass

from schedulers.values import Host
from sqswatcher.intake.filing import file_letters
from sqswatcher.intake.receiver import Receiver
from sqswatcher.ledger.books import Bookkeeper
from sqswatcher.passes import reconciler
from sqswatcher.rules import capacity, census, reaper, retiring, silence
from tests.sim.promises import BrokenPromiseError
from tests.sim.run import simulate

# The read-back's fences, with the jobs as they were before.
_JOBS_NOT_READ_AGAIN = (
    "scheduler=replace(outcome.snapshot, hosts={name: replace(host, jobs=self._world.scheduler"
    ".hosts.get(name, host).jobs) for name, host in outcome.snapshot.hosts.items()})"
)


@dataclass(frozen=True)
class Guard:
    promise: str
    """The one that breaks without it."""
    function: object
    text: str
    without: str

    @contextlib.contextmanager
    def removed(self):
        source, scope = textwrap.dedent(inspect.getsource(self.function)), {}
        assert self.text in source, f"{self.function.__qualname__} no longer has {self.text!r}"
        exec(source.replace(self.text, self.without), self.function.__globals__, scope)
        original = self.function.__code__
        self.function.__code__ = scope[self.function.__name__].__code__
        try:
            yield
        finally:
            self.function.__code__ = original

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


def _skipping(promise, function, first_line, answer):
    """A guard that is a whole function, which then always gives `answer`."""
    return Guard(promise, function, first_line, f"return {answer}\n    {first_line}")


GUARDS = {
    "the read after the fence": Guard(
        "P1", reconciler._Pass._take, "scheduler=outcome.snapshot", _JOBS_NOT_READ_AGAIN
    ),
    "the second witness": _skipping("P1", silence._unless_witnessed, "if _watcher_answers", None),
    "sparing the heir's own jobs": _skipping("P1", reaper._predates, "if not job.delivered", True),
    "purging the dead": Guard("P2", reaper.reaping, "Verdict(node, Step.PURGE)", "Verdict(node)"),
    "asking the watcher before calling a node idle": Guard(
        "P3", Bookkeeper.load, "read(_ALL[reports]).mappings()", "()"
    ),
    "the ownership test": _skipping("P4", census.Census.off_limits, "if address in", None),
    "telling an administrator's fence from ours": Guard(
        "P4", Host.our_fence, "gate is Gate.OURS", "gate is not Gate.OPEN"
    ),
    "waiting for EC2 before requeueing": Guard(
        "P5", retiring._await_jobs, "host.reachable and answer is Answer.ANSWERS", "True"
    ),
    "commit before acknowledge": Guard(
        "P6",
        Receiver._take,
        "    now = self._database",
        "    self._queue.acknowledge(deliveries)\n    now = self._database",
    ),
    "the single decrement": _skipping("P6", capacity.in_doubt, "call = node.termination", False),
    "setting junk aside": Guard("P7", file_letters, "except UnreadableError", "except ()"),
}
