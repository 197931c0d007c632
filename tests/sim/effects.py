"""A digest of all that nodectl does in one seed, to show that a change of code changed nothing.

It covers each call, the cluster as the call found it, and each event's reason code. It leaves out
wording, and the names of nodectl's own classes and fields.
"""

import hashlib


class Effects:
    def __init__(self, universe):
        self._universe = universe
        self._hash = hashlib.sha256()

    def add(self, *what):
        universe = self._universe
        hosts = [(name, h.attached, h.fence) for name, h in universe.master.hosts.items()]
        jobs = [(task.id, task.held, task.hosts) for task in universe.master.tasks.values()]
        groups = [
            (g.desired, g.suspended, sorted(m.id for m in g.protected), list(g.members.values()))
            for g in universe.groups
        ]
        machines = [machine.state for machine in universe.machines]
        self._hash.update(repr((what, universe.clock.now, hosts, jobs, groups, machines)).encode())

    @property
    def digest(self):
        return self._hash.hexdigest()[:16]
