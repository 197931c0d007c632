"""The product, wired as the daemon wires it, with its threads' work done in turn."""

import contextlib
from pathlib import Path

from nodecore.errors import NodectlError
from nodecore.settings import check_settings
from sqswatcher.adapters.surroundings import Surroundings
from sqswatcher.intake.fields import UnreadableError
from sqswatcher.intake.receiver import Receiver
from sqswatcher.ledger import schema
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.passes.courier import send_terminations
from sqswatcher.passes.hooks import HookKeeper
from sqswatcher.passes.reconciler import Reconciler
from sqswatcher.passes.visitor import start_visits
from sqswatcher.rules.node import LIVE, Reason
from sqswatcher.rules.verdict import Mandate
from sqswatcher.rules.world import Answer
from tests.sim.aws import POOLS
from tests.sim.backend import Backend
from tests.sim.clock import EPOCH, Clock
from tests.sim.promises import DEAD_AFTER_SECONDS
from tests.sim.universe import HEAD_ADDRESS, Crash

MOST_BATCHES = 20


def sections(folder):
    where = {"name": "demo", "region": "us-west-2", "queue": "q", "ledger": f"{folder}/ledger.db"}
    timers = {"dead_after": f"{DEAD_AFTER_SECONDS}s", "pending_grace": "60s", "alert_after": "60s"}
    hosts = {"managed_hosts": "ip-*", "static_hosts": "ip-10-0-9-2"}
    pool = {
        "idle_time": "30s",
        "boot_timeout": "90s",
        "breaker_retry": "30s",
        "launch_backoff": "20s",
    }
    return {
        "cluster": {**where, "scheduler": "sge", **timers, **hosts},
        **{f"pool:{name}": {"group": f"demo-{name}", **pool} for name in POOLS},
    }


class Premises:
    """Settings and a ledger. Making one is slow, so it is emptied for each run instead."""

    def __init__(self, folder):
        self.settings = check_settings(Path(folder), sections(folder), head=True)
        with Clock().installed():
            self.ledger = Ledger(self.settings.cluster, create=True)
        with self.ledger.database.transaction() as connection:
            self._stamp = dict(connection.execute(schema.cluster.select()).mappings().one())
            assert self._stamp["created_at"] == EPOCH
        # Nothing here can lose power, and waiting for the disk would be most of the time taken.
        self.ledger.database._engine.raw_connection().execute("PRAGMA synchronous = OFF")

    def empty(self):
        with self.ledger.database.transaction() as connection:
            for table in schema.metadata.tables.values():
                connection.execute(table.delete())
            connection.execute(schema.cluster.insert(), self._stamp)


class Network:
    def __init__(self, universe):
        self._universe = universe

    def head(self):
        return frozenset({HEAD_ADDRESS, f"ip-{HEAD_ADDRESS.replace('.', '-')}"})

    def head_warning(self):
        return None

    def addresses(self, hosts):
        return {key: name.removeprefix("ip-").replace("-", ".") for key, name in hosts.items()}

    def names(self, instances):
        return {key: instance.name for key, instance in instances.items() if instance.name}

    def probe(self, hosts, _port):
        return {name: self._answer(name, address) for name, address in hosts.items()}

    def _answer(self, name, address):
        machine = self._universe.at(address) or self._universe.holder(name)
        if machine is None or not machine.linked:
            return Answer.SILENT
        return Answer.ANSWERS if machine.daemon else Answer.REFUSES


def surroundings(settings, universe):
    outside = Surroundings(settings)
    vars(outside).update(
        scheduler=Backend(universe), clients=universe.aws, network=Network(universe)
    )
    return outside


class Head:
    def __init__(self, premises, universe):
        self.ledger = premises.ledger
        self._settings = premises.settings
        self._universe = universe
        universe.queue.before_deleting = self._check_committed
        universe.other_threads = self._tend
        self.concerns = ()
        self._start()

    def work(self):
        """One turn of each of the daemon's threads."""
        self._tend()
        self._pass(Mandate())

    def _tend(self):
        with self._surviving():
            for _ in range(MOST_BATCHES):
                self._receiver.receive()
                if not (self._universe.queue.due or self._universe.queue.batch_was_full):
                    break
        with self._surviving():
            self._hooks.keep_alive()

    def pause(self, paused):
        self.ledger.books.set_paused("by an operator" if paused else None, Reason("paused", ""))
        self._universe.promises.paused = paused

    def order(self, machine, change):
        """As `nodectl drain` and the like do. Says whether the order was taken."""
        with self.ledger.locks.for_pass(), contextlib.suppress(NodectlError):
            books = self.ledger.books.load()
            for node in books.nodes.values():
                if node.instance_id == machine.id and node.state in LIVE:
                    changed = change(node, self.ledger.now(), "an operator")
                    self.ledger.books.save(books, books.with_nodes([changed]))
                    return True
        return False

    def reap_dead(self):
        self._pass(Mandate(reap_only=True))

    def _pass(self, mandate):
        with self._surviving():
            result = self._reconciler.run(mandate)
            for bug in result.plan.bugs:
                raise bug
            self.concerns = result.plan.concerns
            alerts = [*self.concerns, *result.plan.overdue, *(result.plan.overdue_jobs or ())]
            self._universe.record(*(f"{alert.code} {alert.subject}" for alert in alerts))
            self._hooks.follow(result.world, result.books)
            send_terminations(self._reconciler, result.errands.terminations, attended=False)
            for thread in start_visits(self._reconciler, result.errands.visits, lambda: None):
                thread.join()
            self._hooks.complete(result.errands.releases)

    def _start(self):
        universe = self._universe
        outside = surroundings(self._settings, universe)
        self._reconciler = Reconciler(outside, self.ledger, self._note)
        self._hooks = HookKeeper(outside)
        self._receiver = Receiver(
            universe.queue, self.ledger.database, self._settings, lambda _: None
        )
        self._receiver.fall_behind()

    @contextlib.contextmanager
    def _surviving(self):
        universe = self._universe
        failed_before = universe.failed_calls
        try:
            yield
        except Crash:
            self._start()
        except (NodectlError, UnreadableError) as error:
            # The daemon logs it and tries again. No single host or message may cause that.
            all_up = universe.master.up and universe.queue.up
            excused = universe.failed_calls > failed_before or not all_up
            universe.promises.require("P7", excused, f"everything was held up by: {error}")

    def _note(self, event):
        subject = " ".join(filter(None, [event.host, event.instance_id, event.state]))
        self._universe.note(f"  {subject}: {event.reason.text}")
        self._universe.record(subject, str(event.reason.code))

    def _check_committed(self):
        with self.ledger.inbox() as inbox:
            filed = sum(inbox.counts().values())
        holds = filed >= self._universe.queue.acknowledged
        self._universe.promises.require("P6", holds, "a message was acknowledged before its commit")
