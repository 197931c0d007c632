"""One pass, under the lock: decide, record the intent, act, read back, and decide again.

Each round takes the most urgent kind of step for all the nodes that need it. So commands are
batched, and every step is chosen from a read made after the one before.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from nodecore.aws import AwsError
from nodecore.logs import Witness, printable
from schedulers.values import Departure, Outcome, SchedulerError
from sqswatcher.adapters.surroundings import Surroundings
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.model.events import Event
from sqswatcher.passes.observing import MAX_ROUNDS, Observer, scheduler_errors
from sqswatcher.rules import held_jobs, results
from sqswatcher.rules.decide import Plan, decide
from sqswatcher.rules.growth import pools
from sqswatcher.rules.growth.pools import PoolVerdict
from sqswatcher.rules.growth.records import PoolRecord
from sqswatcher.rules.node import Node, Reason, Step
from sqswatcher.rules.verdict import Mandate, Verdict
from sqswatcher.rules.world import Books, Visit, World

# The scheduler is read again after every step, but AWS only once; so a slow pass ends early.
CLOUD_FRESH_SECONDS = 60
# After a step that took longer than this, the watchers' reports are loaded again.
SLOW_STEP_SECONDS = 1

Listener = Callable[[Event], None]


@dataclass
class Errands:
    """What a pass has decided and recorded, and leaves to be done outside the lock."""

    terminations: list[Node] = field(default_factory=list)
    releases: dict[str, str] = field(default_factory=dict)
    """Instances whose lifecycle hooks are to be completed, and their pools."""
    visits: list[tuple[Node, Visit]] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    books: Books
    world: World
    plan: Plan
    """The last round's: why each node stays as it is."""
    errands: Errands
    look_again: float | None


class Reconciler:
    def __init__(
        self,
        outside: Surroundings,
        ledger: Ledger,
        listener: Listener,
        witness: Witness | None = None,
    ) -> None:
        self.observer = Observer(outside, ledger.now, witness)
        self.outside = outside
        self.ledger = ledger
        self.listener = listener

    def run(self, mandate: Mandate) -> Result:
        self.ledger.database.require_same_file()
        with self.ledger.locks.for_pass(), scheduler_errors():
            world = self.observer.observe(self.ledger.books.load(), mandate)
            # Loaded again, for the reports that came in while the world was being read.
            return _Pass(self, mandate, world, self.ledger.books.load()).run()


class _Pass:
    def __init__(self, reconciler: Reconciler, mandate: Mandate, world: World, books: Books):
        self._observer = reconciler.observer
        self._outside = reconciler.outside
        self._ledger = reconciler.ledger
        self._listener = reconciler.listener
        self._mandate = mandate
        self._world = world
        self._books = books
        self._may_act = mandate.attended or not books.paused
        self._tried: set[tuple[int, Step]] = set()
        self._errands = Errands()
        self._reviewed_holds = False

    def run(self) -> Result:
        deadline = self._world.now + CLOUD_FRESH_SECONDS
        if self._world.scheduler.littered and self._may_act:
            self._outside.scheduler.purge(())
        self._confirm_departures()
        step, waiting = None, self._world.scheduler.waiting
        for _ in range(MAX_ROUNDS):
            plan = decide(self._world, self._books, self._outside.settings, self._mandate)
            self._save(plan.books)
            self._record(verdict.node for verdict in plan.taking(None))
            if self._release_jobs(plan.held) or plan.moves:
                continue
            step, batch = self._most_urgent(plan)
            if step is None or self._ledger.now() > deadline:
                break
            self._tried |= {(verdict.node.id, step) for verdict in batch}
            self._record(verdict.node for verdict in batch)
            self._take(step, batch)
            self._catch_up()
        if step is None:  # or the plan would rest on a read that has since been overtaken
            self._steer(plan.pools)
            backlog = self._world.backlog
            if backlog and (jobs := plan.outlook.revivable(backlog.shelved)):
                self._outside.scheduler.revive(jobs)
        looks = [v.look_again for v in plan.verdicts] + [v.look_again for v in plan.pools]
        waits = [seconds for seconds in looks if seconds and seconds > 0]
        waits += [1] * (self._world.scheduler.waiting > waiting)  # jobs that we have requeued
        waits += [1 for v in plan.verdicts if v.step not in (None, Step.PROTECT, Step.RELEASE)]
        self._release(plan.dead_in_hooks)
        return Result(self._books, self._world, plan, self._errands, min(waits, default=None))

    def _catch_up(self) -> None:
        now = self._ledger.now()
        if now > self._world.now + SLOW_STEP_SECONDS:
            self._books = self._ledger.books.with_latest_messages(self._books)
        self._world = replace(self._world, now=now)

    def _release_jobs(self, review: held_jobs.Review) -> bool:
        """Once in a pass. Says whether it did anything."""
        if self._reviewed_holds or not (review.release or review.forget):
            return False
        self._reviewed_holds, released = True, set(review.release)
        if released:
            released -= set(self._outside.scheduler.release(released))
        done, jobs = released | review.forget, self._books.held_jobs
        events = [
            Event(Reason("job_released", f"job {job} is released: {review.release[job]}"))
            for job in sorted(released)
        ]
        left = {job: held for job, held in jobs.items() if job not in done}
        self._save(replace(self._books, held_jobs=left), events)
        self._catch_up()
        return True

    def _announce(self, departures: Sequence[Departure], nodes: Mapping[str, Node]) -> None:
        self._save(held_jobs.announced(self._books, departures, self._ledger.now()))
        self._ledger.history.announce(departures, nodes)

    def _steer(self, verdicts: Sequence[PoolVerdict]) -> None:
        """Under the lock, since a group's desired capacity must have one writer at a time."""
        scaling = self._outside.scaling
        self._record_pools({verdict.pool: verdict.record for verdict in verdicts})
        for verdict in verdicts:
            settings = self._outside.settings.pools[verdict.pool]
            try:
                if verdict.suspend is not None:
                    scaling.suspend_launches(settings.group, verdict.suspend)
                if verdict.desired is not None:
                    scaling.set_desired(settings.group, verdict.desired)
            except AwsError as error:
                record = pools.failed(verdict, printable(str(error)), self._ledger.now())
            else:
                record = pools.done(verdict)
            self._record_pools({verdict.pool: record})

    def _record_pools(self, records: Mapping[str, PoolRecord]) -> None:
        self._save(replace(self._books, pools={**self._books.pools, **records}))

    def _release(self, instance_ids: Iterable[str]) -> None:
        members = self._world.cloud.members
        self._errands.releases |= {key: members[key].pool for key in instance_ids}

    def _most_urgent(self, plan: Plan) -> tuple[Step | None, list[Verdict]]:
        for step in Step:
            if batch := [v for v in plan.taking(step) if (v.node.id, step) not in self._tried]:
                return step, batch
        return None, []

    def _take(self, step: Step, batch: list[Verdict]) -> None:
        nodes = [verdict.node for verdict in batch]
        if step is Step.PROBE:
            self._world = self._observer.probe(self._world, batch)
        elif step is Step.TERMINATE:
            self._errands.terminations += nodes
        elif step is Step.RELEASE:
            self._release(node.instance_id or "" for node in nodes)
        elif step is Step.VISIT:
            self._plan_visits([(v.node, v.visit) for v in batch if v.visit])
        elif step is Step.PROTECT:
            self._settle(step, nodes, self._protect(nodes))
        else:
            began = self._ledger.now()
            try:
                outcome = self._change_scheduler(step, batch)
            except SchedulerError as error:
                # Back off, or a step that always fails would starve every less urgent one.
                self._settle(step, nodes, {node.label: str(error) for node in nodes})
                raise
            self._world = replace(self._world, scheduler=outcome.snapshot, scheduler_read_at=began)
            self._confirm_departures()
            self._settle(step, nodes, outcome.failures)

    def _change_scheduler(self, step: Step, batch: list[Verdict]) -> Outcome:
        scheduler, hosts = self._outside.scheduler, self._world.scheduler.hosts
        nodes = {verdict.node.label: verdict.node for verdict in batch}
        match step:
            case Step.FENCE:
                return scheduler.fence({name: hosts[name].open_gates for name in nodes})
            case Step.UNFENCE:
                return scheduler.unfence({name: node.fence for name, node in nodes.items()})
            case Step.EVICT:
                return scheduler.evict(
                    [verdict.eviction for verdict in batch if verdict.eviction],
                    lambda departures: self._announce(departures, nodes),
                    requeue=self._mandate.requeue,
                )
            case Step.ADD:
                return scheduler.add([verdict.addition for verdict in batch if verdict.addition])
            case Step.DETACH:
                # A placement on record is from before an interrupted detach, so it is the truer.
                if unplaced := [name for name, node in nodes.items() if node.placement is None]:
                    found = scheduler.locate(unplaced)
                    self._record(replace(nodes[name], placement=found[name]) for name in unplaced)
                return scheduler.detach(nodes.keys())
            case Step.RESTORE:
                return scheduler.restore({name: n.placement or {} for name, n in nodes.items()})
            case Step.PURGE:
                return scheduler.purge(nodes.keys())
        raise ValueError(f"{step} is not a change to the scheduler")

    def _plan_visits(self, planned: list[tuple[Node, Visit]]) -> None:
        self._ledger.visits.begin([visit for _, visit in planned])
        begun = {(node.id, visit.purpose): visit for node, visit in planned}
        self._books = replace(self._books, visits={**self._books.visits, **begun})
        self._errands.visits += planned

    def _protect(self, nodes: list[Node]) -> dict[str, str]:
        labels: dict[str, dict[str, str]] = defaultdict(dict)
        for node in nodes:
            group = self._outside.settings.pools[node.pool or ""].group
            labels[group][node.instance_id or ""] = node.label
        return {
            of_group[instance_id]: cause
            for group, of_group in labels.items()
            for instance_id, cause in self._outside.scaling.protect(group, of_group).items()
        }

    def _settle(self, step: Step, nodes: list[Node], failures: Mapping[str, str]) -> None:
        now = self._ledger.now()
        self._record(
            results.failed(node, step, printable(failures[node.label]), now)
            if node.label in failures
            else results.succeeded(node, step, now)
            for node in (self._books.nodes[each.id] for each in nodes)
        )

    def _confirm_departures(self) -> None:
        history = self._ledger.history
        pending = history.unconfirmed()
        if pending and self._may_act:
            announced = [job.departure for job in pending]
            settled = self._outside.scheduler.settle(announced, self._world.scheduler)
            for event in history.confirm(pending, settled):
                self._listener(event)
            pending = history.unconfirmed()
        self._books = replace(self._books, unsettled=frozenset(job.node_id for job in pending))

    def _record(self, nodes: Iterable[Node]) -> None:
        self._save(self._books.with_nodes(nodes))

    def _save(self, books: Books, also: Sequence[Event] = ()) -> None:
        events = self._ledger.books.save(self._books, books, also)
        self._books = books
        for event in events:
            self._listener(event)
