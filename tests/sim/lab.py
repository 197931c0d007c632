"""The simulated cluster behind the real lab's interface, for the contract tests and the demo.

Time passes whenever the scheduler is queried.
"""

from types import MappingProxyType, SimpleNamespace

from tests.lab.waiting import until
from tests.sim.backend import Backend
from tests.sim.master import Record
from tests.sim.world import SimWorld


class Site:
    steps = MappingProxyType({"fence": "fence"})

    def __init__(self, world, advance_time):
        self._world = world
        self._master = world.master
        self._advance_time = advance_time

    def submit(self, seconds=600, *, rerun=None, on=None):
        rerun = self._master.like_slurm if rerun is None else rerun
        job = self._master.submit(seconds, rerun=rerun)
        if on:
            self._master.start(self._master.tasks[job], [on])
        return job

    def ask(self, **needs):
        return self._master.submit(**needs)

    def disable(self, host):
        self._master.hosts[host].fence = "admin"

    def stop_master(self):
        self._master.crash()

    def start_master(self):
        self._master.up = True

    def jobs(self):
        self._advance_time()
        return {name: set(task.hosts) for name, task in self._master.tasks.items()}

    def running(self):
        return {name: hosts for name, hosts in self.jobs().items() if hosts}

    def wait_running(self, job):
        return until(lambda: self.running().get(job), f"job {job} to run", poll=0)

    def serving(self, host):
        self._advance_time()
        return self._master.serving(host)

    def detached(self, host):
        return not self._master.hosts[host].attached

    def forgot(self, host):
        self._advance_time()
        return host not in self._master.hosts

    def configuration(self):
        return {
            name: (record.attached, record.fence) for name, record in self._master.hosts.items()
        }


class SimulatedLab:
    def __init__(self, like_slurm=False):
        self.world = SimWorld(like_slurm=like_slurm)
        self.backend = Backend(self.world, ["compute"])
        self.meanwhile = lambda: None
        self.scheduler = Site(self.world, self.tick)
        calls = []
        self.world.between_calls = calls.append
        self.shims = SimpleNamespace(on=self._ignore_fences, calls=lambda: calls)

    def tick(self):
        self.world.tick(1)
        self.meanwhile()

    def launch(self, _boot="watcher"):
        self.world.group.desired += 1
        return self.world.launch(boot_seconds=0)

    def running_nodes(self, count):
        nodes = [self.launch() for _ in range(count)]
        self.world.master.hosts |= {node.name: Record() for node in nodes}
        self.wait_serving(*nodes)
        return nodes

    def kill(self, node):
        self.world.group.desired -= 1
        self.world.power_off(node)

    def wait_serving(self, *nodes):
        until(lambda: all(self.scheduler.serving(node.name) for node in nodes), "service", poll=0)

    def _ignore_fences(self, _step, _script):
        self.backend.ignores_fences = True
