"""A digest of all that nodectl does in one seed, to show that a change of code changed nothing.

It covers each call, the cluster as the call found it, and each event's reason code. It leaves out
wording, and the names of nodectl's own classes and fields.
"""

import hashlib


class Effects:
    def __init__(self, world):
        self._world = world
        self._hash = hashlib.sha256()

    def add(self, *what):
        world = self._world
        hosts = [(name, h.attached, h.fence) for name, h in world.master.hosts.items()]
        jobs = [(task.id, task.held, task.hosts) for task in world.master.tasks.values()]
        groups = [
            (g.desired, g.suspended, sorted(m.id for m in g.protected), list(g.members.values()))
            for g in world.groups
        ]
        machines = [machine.state for machine in world.machines]
        self._hash.update(repr((what, world.clock.now, hosts, jobs, groups, machines)).encode())

    @property
    def digest(self):
        return self._hash.hexdigest()[:16]
