"""Reads the world, and works out what a pass would do, changing nothing."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nodecore.aws import AwsError
from nodecore.errors import NodectlError, SettingsError
from nodecore.logs import Outage, Witness
from schedulers.backlog import Backlog
from schedulers.values import SchedulerError, Snapshot
from sqswatcher.adapters.checkups import read_checkups
from sqswatcher.adapters.surroundings import Surroundings
from sqswatcher.rules import notices
from sqswatcher.rules.decide import Plan, decide
from sqswatcher.rules.growth.removed import removed_groups
from sqswatcher.rules.node import LIVE, STRANGERS, Cause, Node, State, Step
from sqswatcher.rules.verdict import Mandate, Verdict
from sqswatcher.rules.world import Books, Checkup, Cloud, RemovedGroup, Shape, World

log = logging.getLogger(__name__)

# More than any node needs to take every step; it only guards against a fault in the rules.
MAX_ROUNDS = 40
# EC2's status checks are read in every pass while some node needs them, else once in this many.
PASSES_BETWEEN_CHECKUPS = 6


class SchedulerDownError(NodectlError):
    """The scheduler could not be read or reached."""


@contextmanager
def scheduler_errors() -> Iterator[None]:
    try:
        yield
    except SchedulerError as error:
        raise SchedulerDownError(str(error)) from error


class Observer:
    def __init__(
        self, outside: Surroundings, clock: Callable[[], float], witness: Witness | None = None
    ) -> None:
        self._outside = outside
        self._clock = clock
        self._groups_verified = False
        self._group_outage = Outage(log, "managing a pool", witness)
        self._checkup_outage = Outage(log, "reading status checks", witness)
        self._backlog_outage = Outage(log, "reading the waiting jobs", witness)
        self._shape_outage = Outage(log, "reading instance types", witness)
        self._removed_outage = Outage(log, "reading removed groups", witness)
        self._checked_at = clock()

    def observe(self, books: Books, mandate: Mandate) -> World:
        live = [node for node in books.nodes.values() if node.state in LIVE]
        scheduler, network = self._outside.scheduler, self._outside.network
        cloud_read_at = self._clock()
        cloud = self._outside.cloud.read([node.instance_id for node in live if node.instance_id])
        self._check_groups(cloud)
        checkups = self._check_up(live, books, cloud)
        removed = self._read_removed_groups(books) if mandate.whole else {}
        scheduler_read_at = self._clock()
        try:
            snapshot = scheduler.snapshot()
        except SchedulerError as error:
            clues = filter(None, [str(error), network.head_warning()])
            raise SchedulerDownError("; ".join(clues)) from error
        backlog = self._read_backlog(snapshot) if mandate.whole else None
        shapes = self._read_shapes() if backlog and backlog.requests else {}
        named = {node.instance_id for node in live if node.host in snapshot.hosts}
        joining = {key for key, member in cloud.members.items() if not member.warm}
        nameless = (joining & cloud.instances.keys()) - named
        # A dead node's name may have passed to a new instance, and be matched by address only.
        claims = live if nameless else [n for n in books.nodes.values() if n.state not in STRANGERS]
        unmatched = snapshot.hosts.keys() - {node.host for node in claims}
        found = network.addresses(
            {name: snapshot.hosts[name].address or name for name in unmatched}
        )
        to_name = () if scheduler.traits.registers_itself else nameless
        names = network.names({key: cloud.instances[key] for key in to_name})
        booting = any(node.state is State.BOOTING for node in live)
        return World(
            now=self._clock(),
            scheduler=snapshot,
            traits=scheduler.traits,
            cloud=cloud,
            cloud_read_at=cloud_read_at,
            scheduler_read_at=scheduler_read_at,
            head=network.head(),
            addresses={name: address for name, address in found.items() if address},
            unresolved=frozenset(unmatched - found.keys()),
            names=names,
            checkups=checkups,
            backlog=backlog,
            shapes=shapes,
            head_warning=network.head_warning() if nameless or booting else None,
            removed_groups=removed,
        )

    def probe(self, world: World, verdicts: Sequence[Verdict]) -> World:
        targets = {verdict.node.label: verdict.node.address for verdict in verdicts}
        answers = self._outside.network.probe(targets, world.traits.daemon_port)
        return replace(world, answers={**world.answers, **answers})

    def foresee(self, world: World, books: Books, mandate: Mandate) -> Plan:
        """The books as the world now shows them, and each node's next effect or reason to wait."""
        plan = decide(world, books, self._outside.settings, mandate)
        present = plan.books
        verdicts: dict[int, Verdict] = {}
        for _ in range(MAX_ROUNDS):
            verdicts |= {verdict.node.id: verdict for verdict in plan.verdicts}
            if probes := plan.taking(Step.PROBE):
                world = self.probe(world, probes)
            elif not plan.moves:
                break
            books = plan.books.with_nodes(verdict.node for verdict in plan.taking(None))
            plan = decide(world, books, self._outside.settings, mandate)
        return replace(plan, books=present, verdicts=tuple(verdicts.values()))

    def _read_backlog(self, snapshot: Snapshot) -> Backlog | None:
        """If it cannot be read, nothing is launched; the rest of the pass goes on."""
        offers = self._outside.offers
        try:
            backlog = self._outside.scheduler.backlog(offers) if snapshot.waiting else Backlog()
        except SchedulerError as error:
            self._backlog_outage.failed(error)
            return None
        self._backlog_outage.ended()
        return backlog

    def _read_shapes(self) -> dict[str, Shape]:
        shapes, failures = {}, []
        for pool, group in self._outside.groups.latest.ours.items():
            try:
                if self._outside.settings.pools[pool].scale_up:
                    shapes[pool] = self._outside.shapes.of_group(group)
            except AwsError as error:
                failures.append(error)
        if failures:
            self._shape_outage.failed(failures[0])
        else:
            self._shape_outage.ended()
        return shapes

    def _read_removed_groups(self, books: Books) -> dict[str, RemovedGroup | None]:
        names = removed_groups(books, self._outside.settings)
        try:
            found = self._outside.groups.removed(names) if names else {}
        except AwsError as error:
            self._removed_outage.failed(error)
            return {}
        self._removed_outage.ended()
        return found

    def _check_up(
        self, live: Sequence[Node], books: Books, cloud: Cloud
    ) -> dict[str, Checkup] | None:
        """A pass does not fail for want of these: it only has one witness fewer."""
        now, interval = self._clock(), self._outside.settings.cluster.reconcile_interval
        due = now > self._checked_at + PASSES_BETWEEN_CHECKUPS * interval
        if not due and not any(_needs_checkup(node, books, cloud) for node in live):
            return None
        self._checked_at = now
        try:
            checkups = read_checkups(self._outside.clients, cloud.members, self._clock)
        except AwsError as error:
            self._checkup_outage.failed(error)
            return None
        self._checkup_outage.ended()
        return checkups

    def _check_groups(self, cloud: Cloud) -> None:
        """Wrong at the start is a mistake in the settings. Later, the other pools must go on."""
        if not cloud.disowned:
            self._groups_verified = True
            self._group_outage.ended()
        elif self._groups_verified:
            self._group_outage.failed(NodectlError("; ".join(cloud.disowned)))
        else:
            raise SettingsError(f"{self._outside.settings.path}: {'; '.join(cloud.disowned)}")


def _needs_checkup(node: Node, books: Books, cloud: Cloud) -> bool:
    member = cloud.members.get(node.instance_id or "")
    causes = [each.cause for each in (node.notice, *notices.heard(node, books)) if each]
    return bool(node.silence or Cause.MAINTENANCE in causes or (member and member.waiting))
