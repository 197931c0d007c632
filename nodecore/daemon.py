"""The base of both daemons: signals, periodic jobs and background loops."""

import logging
import random
import signal
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.executors.base import BaseExecutor, run_job
from apscheduler.job import Job
from apscheduler.schedulers.background import BackgroundScheduler

from nodecore.errors import NodectlError, SettingsError
from nodecore.logs import ErrorListener, FailureLogger
from nodecore.systemd import SystemdNotifier

log = logging.getLogger(__name__)

# The wall clock is compared with the steady one this often; a difference this large is a step.
CLOCK_CHECK_SECONDS = 1.0
# A range, so that a fleet which is throttled together does not come back together.
RETRY_SECONDS = (1, 3)
# Work in progress may finish. Cutting it off later is safe too: every step survives a kill.
SHUTDOWN_GRACE_SECONDS = 3.0


class Daemon:
    def __init__(self, error_listener: ErrorListener | None = None) -> None:
        """`witness` is told how each try at each activity ended."""
        self._error_listener = error_listener
        self._stopping = threading.Event()
        self._timer = BackgroundScheduler(
            timezone=UTC,
            executors={"default": _AbandonableThreads()},
            job_defaults={"misfire_grace_time": None, "coalesce": True},
        )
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
        arguments = [job, FailureLogger(log, activity, self._error_listener)]
        now = datetime.now(UTC)
        self._timer.add_job(self._try, "interval", arguments, seconds=seconds, next_run_time=now)

    def forever(self, activity: str, step: Callable[[], object]) -> None:
        """Repeat `step`, which does its own waiting, in a thread."""

        def loop() -> None:
            failures = FailureLogger(log, activity, self._error_listener)
            while not self._stopping.is_set():
                if not self._try(step, failures):
                    self._stopping.wait(random.uniform(*RETRY_SECONDS))

        self._loops.append(threading.Thread(target=loop, name=activity, daemon=True))

    def run(self, *, finish: "threading.Lock | None" = None) -> None:
        """Work until SIGTERM, SIGINT or a SettingsError; then wait briefly for `finish`."""
        signalled: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            # Setting an Event here could deadlock: the handler interrupts a wait on it.
            signal.signal(number, lambda number, _: signalled.append(number))
        self._timer.start()
        for thread in self._loops:
            thread.start()
        self._systemd.notify("READY=1")
        offset = time.time() - time.monotonic()
        while not signalled and not self._stopping.wait(CLOCK_CHECK_SECONDS):
            now = time.monotonic()
            if all(now < self._ended_at[name] + limit for name, limit in self._watched.items()):
                self._systemd.notify("WATCHDOG=1")
            previous, offset = offset, time.time() - time.monotonic()
            if abs(offset - previous) > CLOCK_CHECK_SECONDS:
                self._follow_clock_step(offset - previous)
        self._systemd.notify("STOPPING=1")
        self._stopping.set()
        self._timer.shutdown(wait=False)
        if finish:
            finish.acquire(timeout=SHUTDOWN_GRACE_SECONDS)
        if self._fatal:
            raise self._fatal
        log.info("stopped")

    def _follow_clock_step(self, seconds: float) -> None:
        """APScheduler follows the wall clock, so a step back would stall it for as long."""
        log.warning("the system clock stepped by %+.0f s; timers are unaffected", seconds)
        for job in self._timer.get_jobs():
            job.modify(next_run_time=datetime.now(UTC))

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


class _AbandonableThreads(BaseExecutor):  # type: ignore[misc]
    """APScheduler's own pool is joined at exit, so a call hung on the network would delay it."""

    def _do_submit_job(self, job: Job, run_times: list[datetime]) -> None:
        def run() -> None:
            self._run_job_success(job.id, run_job(job, "default", run_times, self._logger.name))

        threading.Thread(target=run, daemon=True).start()
