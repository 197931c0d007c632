"""The product, wired as the daemon wires it, with its threads' work done in turn."""

import contextlib
from pathlib import Path

from nodecore.errors import NodectlError
from nodecore.settings import check_settings
from sqswatcher.intake.consumer import SqsConsumer
from sqswatcher.intake.fields import BadMessageError
from sqswatcher.ledger import schema
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.model.node import LIVE_STATES
from sqswatcher.model.observation import ProbeResult
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.reconcile.adapters import Adapters
from sqswatcher.reconcile.lifecycle_hooks import LifecycleHookManager
from sqswatcher.reconcile.reconciler import Reconciler
from sqswatcher.reconcile.remote_tasks import start_remote_tasks
from sqswatcher.reconcile.terminations import send_terminations
from sqswatcher.rules.context import PassOptions
from tests.sim.aws import POOLS
from tests.sim.backend import Backend
from tests.sim.clock import EPOCH, Clock
from tests.sim.invariants import DEAD_AFTER_SECONDS
from tests.sim.world import HEAD_ADDRESS, Crash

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


class SimEnvironment:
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
    def __init__(self, world):
        self._world = world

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
        machine = self._world.at(address) or self._world.holder(name)
        if machine is None or not machine.linked:
            return ProbeResult.NO_RESPONSE
        return ProbeResult.OPEN if machine.daemon else ProbeResult.REFUSED


def simulated_adapters(settings, world):
    adapters = Adapters(settings)
    backend = Backend(world, settings.pools)
    vars(adapters).update(scheduler=backend, clients=world.aws, network=Network(world))
    return adapters


class Head:
    def __init__(self, environment, world):
        self.ledger = environment.ledger
        self._settings = environment.settings
        self._world = world
        world.queue.before_deleting = self._check_committed
        world.other_threads = self._tend
        self.conditions = ()
        self._start()

    def work(self):
        """One turn of each of the daemon's threads."""
        self._tend()
        self._pass(PassOptions())

    def _tend(self):
        with self._surviving():
            for _ in range(MOST_BATCHES):
                self._consumer.receive()
                if not (self._world.queue.due or self._world.queue.batch_was_full):
                    break
        with self._surviving():
            self._hooks.keep_alive()

    def pause(self, paused):
        self.ledger.state.set_paused(
            "by an operator" if paused else None, Reason(ReasonCode.PAUSED, "")
        )
        self._world.invariants.paused = paused

    def order(self, machine, change):
        """As `nodectl drain` and the like do. Says whether the order was taken."""
        with self.ledger.locks.for_pass(), contextlib.suppress(NodectlError):
            stored = self.ledger.state.load()
            for node in stored.nodes.values():
                if node.instance_id == machine.id and node.state in LIVE_STATES:
                    changed = change(node, self.ledger.now(), "an operator")
                    self.ledger.state.save(stored, stored.with_nodes([changed]))
                    return True
        return False

    def reap_dead(self):
        self._pass(PassOptions(reap_only=True))

    def _pass(self, pass_options):
        with self._surviving():
            result = self._reconciler.run(pass_options)
            for bug in result.plan.bugs:
                raise bug
            self.conditions = result.plan.alerts
            alerts = [*self.conditions, *result.plan.overdue, *(result.plan.overdue_jobs or ())]
            self._world.record(*(f"{alert.code} {alert.subject}" for alert in alerts))
            self._hooks.follow(result.observed, result.stored)
            send_terminations(self._reconciler, result.deferred.terminations, interactive=False)
            for thread in start_remote_tasks(
                self._reconciler, result.deferred.remote_tasks, lambda: None
            ):
                thread.join()
            self._hooks.complete(result.deferred.hooks_to_complete)

    def _start(self):
        world = self._world
        adapters = simulated_adapters(self._settings, world)
        self._reconciler = Reconciler(adapters, self.ledger, self._note)
        self._hooks = LifecycleHookManager(adapters)
        self._consumer = SqsConsumer(
            world.queue, self.ledger.database, self._settings, lambda _: None
        )
        self._consumer.mark_behind()

    @contextlib.contextmanager
    def _surviving(self):
        world = self._world
        failed_before = world.failed_calls
        try:
            yield
        except Crash:
            self._start()
        except (NodectlError, BadMessageError) as error:
            # The daemon logs it and tries again. No single host or message may cause that.
            all_up = world.master.up and world.queue.up
            excused = world.failed_calls > failed_before or not all_up
            world.invariants.require("P7", excused, f"everything was held up by: {error}")

    def _note(self, event):
        subject = " ".join(filter(None, [event.host, event.instance_id, event.state]))
        self._world.note(f"  {subject}: {event.reason.text}")
        self._world.record(subject, str(event.reason.code))

    def _check_committed(self):
        with self.ledger.inbox() as inbox:
            filed = sum(inbox.counts().values())
        holds = filed >= self._world.queue.acknowledged
        self._world.invariants.require("P6", holds, "a message was acknowledged before its commit")
