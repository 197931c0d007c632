"""Keeps lifecycle hooks alive, and completes them.

Heartbeats do not wait on a pass: while the scheduler is down, or nodectl is paused, a hook that
lapsed would let AWS end a busy node.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

from nodecore.errors import NodectlError
from sqswatcher.model.cloud import LifecycleHook
from sqswatcher.model.ledger_state import LedgerState
from sqswatcher.model.node import LIVE_STATES
from sqswatcher.model.observation import Observation
from sqswatcher.reconcile.adapters import Adapters

# A third of the shortest timeout that AWS allows.
LISTING_FRESH_SECONDS = 10
# So that two in a row may fail.
BEATS_PER_TIMEOUT = 3


class LifecycleHookManager:
    def __init__(self, adapters: Adapters) -> None:
        self._adapters = adapters
        self._beaten_at: dict[tuple[str, str], float] = {}
        self._unmanaged: set[str] = set()

    def follow(self, observed: Observation, stored: LedgerState) -> None:
        """Learn from a pass which members are no nodes of ours, such as static hosts."""
        nodes = {node.instance_id for node in stored.nodes.values() if node.state in LIVE_STATES}
        members = observed.cloud.members.keys() & observed.cloud.instances.keys()
        self._unmanaged = {key for key in members if key not in nodes}

    def keep_alive(self) -> None:
        members = self._adapters.groups.recent_members(LISTING_FRESH_SECONDS)
        waiting = {
            k: m.pool for k, m in members.items() if m.held_by_hook and k not in self._unmanaged
        }
        self._beaten_at = {key: at for key, at in self._beaten_at.items() if key[0] in waiting}
        self._for_each_hook(waiting, self._beat)

    def complete(self, instances: Mapping[str, str]) -> None:
        """`instances` gives the pool of each."""
        scaling = self._adapters.scaling
        self._for_each_hook(
            instances, lambda key, group, hook: scaling.complete_hook(group, hook.name, key)
        )

    def _beat(self, instance_id: str, group: str, hook: LifecycleHook) -> None:
        now, last = time.monotonic(), self._beaten_at.get((instance_id, hook.name))
        if last is None or now >= last + hook.timeout_seconds / BEATS_PER_TIMEOUT:
            self._adapters.scaling.keep_hook_alive(group, hook.name, instance_id)
            self._beaten_at[instance_id, hook.name] = now

    def _for_each_hook(
        self, instances: Mapping[str, str], call: Callable[[str, str, LifecycleHook], None]
    ) -> None:
        """One failure holds up no other instance. The first is raised at the end."""
        failures = []
        for instance_id, pool in instances.items():
            try:
                self._for_hooks_of(pool, partial(call, instance_id))
            except NodectlError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _for_hooks_of(self, pool: str, call: Callable[[str, LifecycleHook], None]) -> None:
        group, hooks = self._adapters.settings.pools[pool].group, self._adapters.groups.hooks(pool)
        if hooks.undecided:
            raise NodectlError(
                f"{group} has the terminating hooks {' and '.join(hooks.undecided)};"
                f" name ours as lifecycle_hook in [pool:{pool}]"
            )
        for hook in hooks.ours:
            call(group, hook)
