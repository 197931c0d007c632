"""Name lookups that may be slow. One that outlasts its caller's patience serves the next caller."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

# A resolver whose first name server is down answers after five seconds.
FIRST_WAIT_SECONDS = 7
# For a key that was asked for lately, so that a name which hangs does not slow every pass.
LATER_WAIT_SECONDS = 1
# An answer is used for this long, while no newer one has come.
KEEP_SECONDS = 120
WORKERS = 256

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Lookups(Generic[K]):
    def __init__(self, look_up: Callable[[K], str | None]) -> None:
        self._look_up = look_up
        self._changed = threading.Condition()
        self._under_way: set[K] = set()
        self._answers: dict[K, tuple[float, str | None]] = {}

    def get(self, keys: Collection[K], *, patient: bool = True) -> dict[K, str]:
        """Look each key up afresh. Those that fail, or have no answer yet, are left out."""
        with self._changed:
            lately = time.monotonic() - KEEP_SECONDS
            self._answers = {k: answer for k, answer in self._answers.items() if answer[0] > lately}
            new = set(keys) - self._under_way
            first = new - self._answers.keys() if patient else set()
            self._under_way |= new
        in_parallel(self._ask, new, seconds=math.inf, wait=False)
        with self._changed:
            self._changed.wait_for(lambda: self._under_way.isdisjoint(new), LATER_WAIT_SECONDS)
            longer = FIRST_WAIT_SECONDS - LATER_WAIT_SECONDS
            self._changed.wait_for(lambda: self._under_way.isdisjoint(first), longer)
            found = {key: self._answers[key][1] for key in keys if key in self._answers}
        return {key: answer for key, answer in found.items() if answer is not None}

    def _ask(self, key: K) -> None:
        answer = None
        try:
            answer = self._look_up(key)
        finally:
            with self._changed:
                self._answers[key] = time.monotonic(), answer
                self._under_way.remove(key)
                self._changed.notify_all()


def in_parallel(
    work: Callable[[K], T | None], keys: Collection[K], seconds: float, *, wait: bool = True
) -> dict[K, T]:
    """The results that come in time. The threads are daemons, since a lookup cannot be stopped."""
    waiting, results = queue.SimpleQueue[K](), dict[K, T]()
    for key in keys:
        waiting.put(key)
    deadline = time.monotonic() + seconds

    def serve() -> None:
        with contextlib.suppress(queue.Empty):
            while time.monotonic() < deadline:
                key = waiting.get_nowait()
                with contextlib.suppress(OSError, UnicodeError):
                    if (result := work(key)) is not None:
                        results[key] = result

    workers: list[threading.Thread] = []
    while not waiting.empty() and len(workers) < min(WORKERS, len(keys)):
        workers.append(threading.Thread(target=serve, daemon=True))
        workers[-1].start()
    for worker in workers if wait else ():
        worker.join(max(0, deadline - time.monotonic()))
    return dict(results)
