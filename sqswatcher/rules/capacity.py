"""Keeps the tally that stops several retirements in one pass from overdrawing a group."""

from collections import Counter

from sqswatcher.rules.node import Node, State
from sqswatcher.rules.world import Books, World

# A terminate call is sent within SEND_SECONDS of being recorded, or not at all, and is given up
# within ten more. So after SETTLE_SECONDS, a read shows whether a lost call took effect.
SEND_SECONDS = 5
SETTLE_SECONDS = 15
# About as many calls as can be sent, one by one, within SEND_SECONDS.
CALLS_PER_PASS = 20


def in_doubt(node: Node, world: World) -> bool:
    call = node.termination
    return bool(call and not call.accepted and world.cloud_read_at < call.asked_at + SETTLE_SECONDS)


class Capacity:
    """All amounts are in the group's units, by pool."""

    def __init__(self, world: World, books: Books) -> None:
        self._groups = world.cloud.groups
        self._members = world.cloud.members
        self._desired = {pool: group.desired for pool, group in self._groups.items()}
        self._working: Counter[str] = Counter()
        self._counted: Counter[str] = Counter()
        self._unsettled: set[str] = set()
        self._calls = 0
        going = set(books.terminated)
        for node in books.nodes.values():
            member = self._members.get(node.instance_id or "")
            if member is None or not member.counted:
                continue
            host = world.scheduler.hosts.get(node.host or "")
            if node.termination and node.termination.accepted:
                going.add(node.instance_id or "")
            elif node.state is State.TERMINATING and in_doubt(node, world):
                self._unsettled.add(member.pool)
            elif node.state is State.ACTIVE and host and host.reachable and host.open_gates:
                self._working[member.pool] += member.weight
        for instance_id, member in self._members.items():
            if member.counted and instance_id not in going:
                self._counted[member.pool] += member.weight

    def minimum(self, node: Node) -> int:
        return self._groups[self._share(node)[0]].minimum

    def spare(self, node: Node) -> bool:
        """Take a working node from the tally, unless that would leave fewer than MinSize."""
        pool, weight = self._share(node)
        if self._working[pool] - weight < self.minimum(node):
            return False
        self._working[pool] -= weight
        return True

    def would_be_replaced(self, node: Node) -> bool:
        pool, weight = self._share(node)
        return self._counted[pool] - weight < self.minimum(node)

    def may_call(self, node: Node) -> bool:
        """While one call's result is unknown, so is the group's desired capacity."""
        return self._share(node)[0] not in self._unsettled and self._calls < CALLS_PER_PASS

    def terminate(self, node: Node) -> bool:
        """Tally a terminate call, and say whether it should lower the desired capacity."""
        pool, weight = self._share(node)
        counted = self._members[node.instance_id or ""].counted
        surplus = self._counted[pool] - weight >= self._desired[pool]
        decrement = counted and not surplus and self._desired[pool] - weight >= self.minimum(node)
        self._calls += 1
        self._counted[pool] -= weight if counted else 0
        self._desired[pool] -= weight if decrement else 0
        return decrement

    def _share(self, node: Node) -> tuple[str, int]:
        member = self._members[node.instance_id or ""]
        return member.pool, member.weight
