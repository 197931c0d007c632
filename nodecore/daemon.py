"""The base of both daemons: signals, periodic jobs and background loops."""

import logging
import random
import signal
import threading
import time
from collections.abc import Callable

from nodecore.errors import NodectlError, SettingsError
from nodecore.logs import ErrorListener, FailureLogger
from nodecore.systemd import SystemdNotifier

log = logging.getLogger(__name__)

# How often signals are noticed, and systemd's watchdog is fed.
TICK_SECONDS = 1.0
# A range, so that a fleet which is throttled together does not come back together.
RETRY_SECONDS = (1, 3)
# Work in progress may finish. Cutting it off later is safe too: every step survives a kill.
SHUTDOWN_GRACE_SECONDS = 3.0


class Daemon:
    def __init__(self, error_listener: ErrorListener | None = None) -> None:
        """`error_listener` is told how each try at each activity ended."""
        self._error_listener = error_listener
        self._stopping = threading.Event()
        self._loops: list[threading.Thread] = []
        self._fatal: SettingsError | None = None
        self._systemd = SystemdNotifier()
        self._watched: dict[str, float] = {}
        self._ended_at: dict[str, float] = {}

    def watchdog(self, activity: str, every_seconds: float) -> None:
        """Stop feeding systemd's watchdog if no try at `activity` ends for this long.

        A try that fails counts: a restart cures a hang, but not an outage.
        """
        self._watched[activity] = every_seconds
        self._ended_at[activity] = time.monotonic()

    def every(self, seconds: float, activity: str, job: Callable[[], object]) -> None:
        """Run `job` now and then periodically, never twice at once."""

        def pause(_succeeded: bool, took: float) -> float:
            return seconds - took % seconds  # a run that is missed is skipped

        self._add_loop(activity, job, pause)

    def forever(self, activity: str, step: Callable[[], object]) -> None:
        """Repeat `step`, which does its own waiting, in a thread."""

        def pause(succeeded: bool, _took: float) -> float:
            return 0 if succeeded else random.uniform(*RETRY_SECONDS)

        self._add_loop(activity, step, pause)

    def run(self, *, finish: "threading.Lock | None" = None) -> None:
        """Work until SIGTERM, SIGINT or a SettingsError; then wait briefly for `finish`."""
        signalled: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            # Setting an Event here could deadlock: the handler interrupts a wait on it.
            signal.signal(number, lambda number, _: signalled.append(number))
        for thread in self._loops:
            thread.start()
        self._systemd.notify("READY=1")
        while not signalled and not self._stopping.wait(TICK_SECONDS):
            now = time.monotonic()
            if all(now < self._ended_at[name] + limit for name, limit in self._watched.items()):
                self._systemd.notify("WATCHDOG=1")
        self._systemd.notify("STOPPING=1")
        self._stopping.set()
        if finish:
            finish.acquire(timeout=SHUTDOWN_GRACE_SECONDS)
        if self._fatal:
            raise self._fatal
        log.info("stopped")

    def _add_loop(
        self, activity: str, work: Callable[[], object], pause: Callable[[bool, float], float]
    ) -> None:
        """Waits use the monotonic clock, so a step of the system's clock does not affect them."""

        def loop() -> None:
            failures = FailureLogger(log, activity, self._error_listener)
            while not self._stopping.is_set():
                began = time.monotonic()
                succeeded = self._try(work, failures)
                self._stopping.wait(pause(succeeded, time.monotonic() - began))

        # A daemon thread, so that a call hung on the network cannot delay the exit.
        self._loops.append(threading.Thread(target=loop, name=activity, daemon=True))

    def _try(self, work: Callable[[], object], failures: FailureLogger) -> bool:
        try:
            work()
        except SettingsError as error:
            self._fatal = error
            self._stopping.set()
        except Exception as error:
            if not self._stopping.is_set():
                failures.failed(error, expected=isinstance(error, NodectlError))
        else:
            failures.ended()
            return True
        finally:
            self._ended_at[failures.activity] = time.monotonic()
        return False
