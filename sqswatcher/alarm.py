"""When the next pass is due: the earliest of all the times asked for, on the steady clock."""

import math
import threading
import time
from collections.abc import Callable

# Between passes, so that bursts of messages share one, and `nodectl` can get the lock.
REST_SECONDS = 0.2
NUDGE_POLL_SECONDS = 0.5


class Alarm:
    def __init__(self, last_nudge: Callable[[], int]) -> None:
        """`last_nudge` changes when another process wants a pass."""
        self._changed = threading.Condition()
        self._due = math.inf
        self._last_nudge = last_nudge
        self._nudge = last_nudge()

    def set(self, seconds: float = 0) -> None:
        with self._changed:
            self._due = min(self._due, time.monotonic() + seconds)
            self._changed.notify()

    def wait(self) -> None:
        rested = time.monotonic() + REST_SECONDS
        with self._changed:
            while (left := max(rested, self._due) - time.monotonic()) > 0:
                self._changed.wait(min(left, NUDGE_POLL_SECONDS))
                if (nudge := self._last_nudge()) != self._nudge:
                    self._due, self._nudge = 0, nudge
            self._due = math.inf
