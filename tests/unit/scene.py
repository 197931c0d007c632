"""A small world for the pure rules: set the facts, decide once, and look at the verdict."""

from dataclasses import replace
from pathlib import Path

from nodecore.settings import ClusterSettings, NodeSettings, PoolSettings, Settings
from schedulers.backlog import Backlog, Request, Resources, Room
from schedulers.values import Gate, Host, Snapshot, Traits
from sqswatcher.rules.decide import decide
from sqswatcher.rules.node import Node, Reason, State
from sqswatcher.rules.verdict import Mandate
from sqswatcher.rules.world import (
    Books,
    Cloud,
    Group,
    Instance,
    Member,
    Report,
    Shape,
    Visit,
    World,
)

NOW = 100_000
LAUNCHED = 50_000
CLOSED = {"all.q": Gate.CLOSED}


class Scene:
    """Everything about node N is found under the key N."""

    def __init__(self, pool=None, **cluster):
        names = {"name": "demo", "region": "us-west-2", "scheduler": "sge", "queue": "q"}
        pools = {"compute": PoolSettings(group="g", **pool or {})}
        self.settings = Settings(Path(), ClusterSettings(**names, **cluster), pools, NodeSettings())
        self.nodes, self.hosts, self.instances, self.members, self.reports = {}, {}, {}, {}, {}
        self.books = {"observed_at": NOW - 1, "intake_since": 0, "intake_until": NOW + 10}
        self.world = {"traits": Traits(daemon_port=1)}
        self.minimum, self.desired, self.clock_lag = 0, None, 0
        self.hooks, self.visits, self.snapshot = {}, {}, {}
        self.expects_bug = False
        self.now, self.group = NOW, {"maximum": 10}

    def add(self, n=1, **node):
        """An active node that has long been idle."""
        name, address = f"ip-10-0-0-{n}", f"10.0.0.{n}"
        self.hosts[n] = Host(name, reachable=True, attached=True, gates={"all.q": Gate.OPEN})
        self.instances[n] = Instance(f"i-{n}", "running", LAUNCHED, name, address, 4, 2)
        self.members[n] = Member("compute")
        known = Node(
            n, State.ACTIVE, 1, Reason("", ""), f"i-{n}", "compute", name, address, LAUNCHED
        )
        self.nodes[n] = replace(known, **{"joined": True, "idle_since": 1} | node)
        return self

    def host(self, n=1, **changes):
        self.hosts[n] = replace(self.hosts[n], **changes)
        return self

    def instance(self, n=1, **changes):
        self.instances[n] = replace(self.instances[n], **changes)
        return self

    def report(self, n=1, ago=1, quiet=9999, **seen):
        self.reports[n] = Report(f"i-{n}", "b", 1, NOW - ago, NOW - ago - quiet, 60, **seen)
        return self

    def visit(self, purpose, reception, n=1, ago=1, **more):
        ended_at = reception and NOW - ago
        visit = Visit(n, purpose, NOW - ago, 5, ended_at=ended_at, reception=reception, **more)
        self.visits[n, purpose] = visit
        return self

    def wait(self, *needs, tasks=1, rooms=None, licences=None):
        """Jobs 1, 2 and so on wait. Hosts are empty, unless `rooms` gives their free slots."""
        requests = [Request(str(n), "alice", need, tasks) for n, need in enumerate(needs, start=1)]
        free = {n: (rooms or {}).get(n, 4) for n in self.hosts}
        rooms = {
            host.name: Room(Resources(free[n], 8192), 8192, frozenset(), idle=free[n] == 4)
            for n, host in self.hosts.items()
        }
        self.world["backlog"] = Backlog(requests, rooms, {"compute": frozenset()}, licences or {})
        self.world.setdefault("shapes", {"compute": Shape(4, 2, 8192)})
        return self

    def run(self, seconds=0):
        """Record a pass, with none of its effects, and let the clock run on, watched."""
        plan = self.plan()
        pools = {verdict.pool: verdict.record for verdict in plan.pools}
        self.nodes = dict(plan.books.with_nodes(v.node for v in plan.verdicts).nodes)
        self.now += seconds
        self.books |= {"pools": pools, "stalls": plan.books.stalls, "timers": plan.books.timers}
        self.books |= {"observed_at": self.now, "intake_until": self.now + 10}
        return plan

    def settle(self, n=1):
        """The verdict once no more changes follow without an effect."""
        while (plan := self.plan()).moves:
            self.nodes = {verdict.node.id: verdict.node for verdict in plan.verdicts}
        return self.outcome(n)

    def plan(self, **mandate):
        desired = len(self.members) if self.desired is None else self.desired
        cloud = Cloud(
            groups={"compute": Group(self.minimum, desired, **self.group)},
            members={f"i-{n}": member for n, member in self.members.items()},
            instances={instance.id: instance for instance in self.instances.values()},
            clock_lag=self.clock_lag,
            hooks=self.hooks,
        )
        snapshot = Snapshot({host.name: host for host in self.hosts.values()}, **self.snapshot)
        reports = {report.instance_id: report for report in self.reports.values()}
        books = Books(self.nodes, 1000, 0, reports=reports, visits=self.visits, **self.books)
        world = World(
            self.now,
            snapshot,
            cloud=cloud,
            **{"cloud_read_at": self.now, "scheduler_read_at": self.now} | self.world,
        )
        plan = decide(world, books, self.settings, Mandate(**mandate))
        if plan.bugs and not self.expects_bug:
            raise plan.bugs[0]
        return plan

    def verdict(self, n=1, **mandate):
        return next(v for v in self.plan(**mandate).verdicts if v.node.id == n)

    def outcome(self, n=1, **mandate):
        verdict = self.verdict(n, **mandate)
        return verdict.step or verdict.node.reason.code
