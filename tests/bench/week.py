"""Run as a program: a simulated week at 5,000 nodes. Prints this process's megabytes each day."""

import json
import logging
import tempfile

import psutil

import sqswatcher.daemon.service  # noqa: F401  (all that the daemon loads)
from nodecore.cli import collect_garbage_less_often
from sqswatcher.aws.clients import AwsClients
from tests.bench.scale import fleet
from tests.sim.head import Head, SimEnvironment
from tests.sim.master import Record

NODES = 5000
PASSES_A_DAY = 12
REPLACED_EACH_PASS = 20


def week():
    logging.disable()
    collect_garbage_less_often()
    world, clients = fleet(NODES), AwsClients("us-west-2")
    _loaded = clients.ec2, clients.autoscaling, clients.autoscaling_once
    master, group, clock = world.master, world.group, world.clock
    with tempfile.TemporaryDirectory() as folder, clock.installed():
        head = Head(SimEnvironment(folder), world)
        for _ in range(7):
            for _ in range(PASSES_A_DAY):
                clock.sleep(86400 / PASSES_A_DAY)
                # Trim the simulation's own records, which count towards the measured memory.
                world.trace.clear()
                world.machines[:] = group.members
                for machine in world.machines[:REPLACED_EACH_PASS]:
                    world.power_off(machine)
                    del group.members[machine]
                    world.launch()
                group.protected = set(group.members)
                for machine in group.members:
                    master.hosts.setdefault(machine.name, Record()).heard_at = clock.now
                head.work()
            yield round(psutil.Process().memory_info().rss / 1e6)
        assert len(head.ledger.state.gone()) >= (7 * PASSES_A_DAY - 1) * REPLACED_EACH_PASS


if __name__ == "__main__":
    print(json.dumps(list(week())))
