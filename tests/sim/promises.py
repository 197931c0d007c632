"""The promises, each judged by what is really so and never by the ledger."""

from tests.sim.machines import Machine

# A login this old has been in several heartbeats, of which the network loses no two in a row.
KNOWN_LOGIN_SECONDS = 45
# A terminate call that was decided on good evidence may land this long after the link came back.
IN_FLIGHT_SECONDS = 1
SPOT_MARGIN_SECONDS = 35


class BrokenPromiseError(AssertionError):
    def __init__(self, promise, text):
        super().__init__(f"{promise}: {text}")
        self.promise = promise


class Promises:
    """It notes a breach rather than raising it, which the product could catch."""

    def __init__(self, clock):
        self._clock = clock
        self._broken = []

    def require(self, promise, holds, text):
        if not holds:
            self._broken.append(BrokenPromiseError(promise, text))

    def raise_if_broken(self):
        if self._broken:
            raise self._broken[0]

    def touching(self, machine, what):
        self.require("P4", machine is None or machine.ours, f"{what} a host that is not ours")

    def killing(self, machine: Machine, task):
        now = self._clock.now
        due = machine.spot_at is not None and now >= machine.spot_at - SPOT_MARGIN_SECONDS
        self.require("P1", machine.excused or due, f"job {task.id} was killed on {machine.id}")

    def ending(self, machine: Machine, *, asked):
        """`asked` means that an operator or AWS wanted it gone, whoever is logged in."""
        now = self._clock.now
        self.touching(machine, "terminated")
        if machine.cut_off_at is not None and now <= machine.cut_off_at + IN_FLIGHT_SECONDS:
            return
        for task in machine.processes:
            self.killing(machine, task)
        if machine.login_since is not None and not asked:
            known = now > max(machine.login_since, machine.cut_off_at or 0) + KNOWN_LOGIN_SECONDS
            self.require("P3", not known, f"{machine.id} was taken for idle under a login")

    def starting(self, task, machines):
        copies = [machine.id for machine in machines if task in machine.processes]
        self.require("P5", not copies, f"job {task.id} started while it still runs on {copies}")
        self.require("P5", task.rerun or not task.starts, f"job {task.id} was rerun")

    def decrementing(self, machine):
        machine.decrements += 1
        self.require("P6", machine.decrements == 1, f"capacity was lowered twice for {machine.id}")
