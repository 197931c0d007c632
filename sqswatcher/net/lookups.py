"""Runs slow name lookups in threads. A result that arrives late is kept for the next caller."""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Collection, Hashable
from typing import Generic, TypeVar

# A resolver takes five seconds to answer if its first name server is down.
FIRST_WAIT_SECONDS = 7
# The wait for a recently requested key is short, so that a hanging lookup does not slow every pass.
LATER_WAIT_SECONDS = 1
# A cached answer is used for this long if no newer one arrives.
KEEP_SECONDS = 120
WORKERS = 256

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class Lookups(Generic[K]):
    def __init__(self, look_up: Callable[[K], str | None]) -> None:
        self._look_up = look_up
        self._changed = threading.Condition()
        self._in_progress: set[K] = set()
        self._answers: dict[K, tuple[float, str | None]] = {}

    def get(self, keys: Collection[K], *, wait_for_new: bool = True) -> dict[K, str]:
        """Start a new lookup of each key. Keys that fail or have no answer yet are left out.

        With `wait_for_new`, wait longer for keys that have no cached answer.
        """
        with self._changed:
            cutoff = time.monotonic() - KEEP_SECONDS
            self._answers = {k: answer for k, answer in self._answers.items() if answer[0] > cutoff}
            new = set(keys) - self._in_progress
            uncached = new - self._answers.keys() if wait_for_new else set()
            self._in_progress |= new
        in_parallel(self._resolve, new, seconds=math.inf, wait=False)
        with self._changed:
            self._changed.wait_for(lambda: self._in_progress.isdisjoint(new), LATER_WAIT_SECONDS)
            extra_wait = FIRST_WAIT_SECONDS - LATER_WAIT_SECONDS
            self._changed.wait_for(lambda: self._in_progress.isdisjoint(uncached), extra_wait)
            found = {key: self._answers[key][1] for key in keys if key in self._answers}
        return {key: answer for key, answer in found.items() if answer is not None}

    def _resolve(self, key: K) -> None:
        answer = None
        try:
            answer = self._look_up(key)
        finally:
            with self._changed:
                self._answers[key] = time.monotonic(), answer
                self._in_progress.remove(key)
                self._changed.notify_all()


def in_parallel(
    work: Callable[[K], T | None], keys: Collection[K], seconds: float, *, wait: bool = True
) -> dict[K, T]:
    """Run `work` on each key in threads, and return the results that arrive within `seconds`.

    The threads are daemon threads, because a lookup cannot be interrupted.
    """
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
