"""What the rules are asked, and what they answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from nodecore.durations import format_duration
from nodecore.settings import PoolSettings, Settings
from schedulers.values import Eviction, Host, NewHost
from sqswatcher.rules.capacity import Capacity
from sqswatcher.rules.census import Census
from sqswatcher.rules.node import LIVE, Cause, Node, Order, Reason, State, Step, Tone
from sqswatcher.rules.world import Books, Purpose, Visit, World

SETTLING = Reason("settling", "waiting for the scheduler to finish with its jobs")


@dataclass(frozen=True)
class Mandate:
    """What a pass may act on. The default is the daemon's: everything, unattended."""

    only: Callable[[Node], bool] | None = None
    """The nodes that an operator named. Naming a suspect is permission to reap it."""
    reap_only: bool = False
    requeue: bool = True
    attended: bool = False
    """An operator is waiting, so neither `pause` nor a back-off applies."""

    @property
    def whole(self) -> bool:
        """Whether it covers the pools too, and not only some nodes."""
        return self.only is None and not self.reap_only


@dataclass(frozen=True)
class Verdict:
    node: Node
    """With its reason, and whatever must be on record before the step is taken."""
    step: Step | None = None
    eviction: Eviction | None = None
    """What will be cleared from the host, at this step or a later one."""
    addition: NewHost | None = None
    visit: Visit | None = None
    look_again: float | None = None
    """Seconds until the answer could change with no word from outside."""

    @property
    def course(self) -> str | None:
        """The step, and those that will follow it unless something changes."""
        node = self.node
        if self.step is None:
            return None
        if self.step in (Step.FENCE, Step.EVICT, Step.PURGE) and node.state is State.REAPING:
            work = self.eviction and describe_work(self.eviction)
            return f"reap it, clearing {work}" if work else "reap it"
        if self.step is Step.FENCE and node.order and node.order.terminate:
            return "fence it, and terminate it once it is empty"
        if self.visit and self.visit.purpose is Purpose.CONSOLE:
            return "save its console output, and terminate it"
        return {
            Step.EVICT: "evict its jobs",
            Step.PROTECT: "protect it from scale-in",
            Step.VISIT: "connect to it by SSH",
            Step.RELEASE: "complete its lifecycle hook",
        }.get(self.step, f"{self.step} it")


@dataclass(frozen=True)
class Case:
    """Everything that a rule may consult."""

    world: World
    books: Books
    settings: Settings
    mandate: Mandate
    census: Census
    visitors: dict[Purpose, int] = field(default_factory=dict)
    """A tally of the SSH connections that are open, or that earlier verdicts will open."""
    kept: Mapping[int, str] = field(default_factory=dict)
    """The idle nodes that waiting jobs need, each with such a job."""

    @property
    def now(self) -> float:
        return self.world.now

    def host(self, node: Node) -> Host | None:
        return self.world.scheduler.hosts.get(node.host or "")

    def pool(self, node: Node) -> PoolSettings:
        return self.settings.pools[node.pool or ""]

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity(self.world, self.books)

    @cached_property
    def live_hosts(self) -> dict[str | None, Node]:
        return {node.host: node for node in self.books.nodes.values() if node.state in LIVE}

    @cached_property
    def host_of_instance(self) -> dict[str | None, str | None]:
        return {node.instance_id: host for host, node in self.live_hosts.items()}

    def unidentified_host(self, node: Node) -> str | None:
        """A working host whose lookup failed, and that could be this node."""
        launched_at = (node.launched_at or 0) + 1  # AWS rounds it down
        older = {
            n.host for n in self._unresolved_strangers if n.id < node.id and n.since < launched_at
        }
        return min(self._unresolved_hosts - older, default=None)

    @cached_property
    def _unresolved_hosts(self) -> set[str]:
        return {
            name
            for name in self.world.unresolved
            if (host := self.world.scheduler.hosts.get(name)) and (host.reachable or host.jobs)
            if not name.startswith(("ip-", "i-")) and not self.census.off_limits(name, None)
        }

    @cached_property
    def _unresolved_strangers(self) -> list[Node]:
        nodes = self.books.nodes.values()
        return [n for n in nodes if n.state is State.UNMANAGED and n.host in self._unresolved_hosts]

    @cached_property
    def dead_hosts(self) -> dict[str | None, Node]:
        return {n.host: n for n in self.books.nodes.values() if n.state is State.REAPING and n.host}


def wait(node: Node, reason: Reason, look_again: float | None = None) -> Verdict:
    # Most nodes wait as they did in the last pass, and copying them all is slow.
    waiting = node if node.reason == reason else replace(node, reason=reason)
    return Verdict(waiting, look_again=look_again)


def poll(node: Node, reason: Reason, now: float) -> Verdict:
    """Wait for something that sends no message: look often at first, then less and less."""
    return wait(node, reason, max(1, (now - node.since) / 10))


def postponed(node: Node, case: Case) -> Verdict | None:
    if node.refusal is None or case.now >= node.refusal.retry_at:
        return None
    left = node.refusal.retry_at - case.now
    text = f"AWS refused to terminate it: {node.refusal.cause}; next try in {format_duration(left)}"
    return wait(node, Reason("terminate_refused", text, Tone.ALERT), left)


def fence(node: Node, host: Host) -> Verdict:
    gates = tuple(sorted({*node.fence, *host.open_gates}))
    return Verdict(replace(node, fence=gates, fenced_at=None), Step.FENCE)


def retire(node: Node, host: Host | None, cause: Cause, reason: Reason, case: Case) -> Verdict:
    node = node.moved(State.DRAINING, reason, case.now)
    node = replace(node, order=Order(cause, terminate=True))
    return fence(node, host) if host else Verdict(node)


def undo(node: Node, host: Host | None) -> Verdict | None:
    """The next step in putting a host back as it was, or None once it is."""
    if node.placement is not None:
        return Verdict(node, Step.RESTORE)
    if host and node.fence:
        return Verdict(node, Step.UNFENCE)
    return None


def describe_work(host: Host | Eviction) -> str:
    """Such as "jobs 7, 9.3 and 4 more" or "reservation 2"."""
    kind = "job" if host.jobs else "reservation"
    ids = [job.id for job in host.jobs] or host.reservations
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    return f"{kind}{'s' if len(ids) > 1 else ''} {', '.join(ids[:3])}{more}"


def describe_eviction(eviction: Eviction) -> str:
    jobs = [f"evicting {describe_work(eviction)}"] if eviction.jobs else []
    reservations = [f"deleting reservation {n} and its jobs" for n in eviction.reservations]
    return ", ".join(jobs + reservations)
