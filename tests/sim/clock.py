"""Simulated time, and a patch that makes nodectl use it."""

import time
from unittest import mock

EPOCH = 1_800_000_000


class Clock:
    def __init__(self):
        self.now = float(EPOCH)
        """The true time, which AWS and the scheduler keep."""
        self.step = 0
        """How far the head's wall clock is from the true time."""

    def time(self):
        return self.now + self.step

    def monotonic(self):
        return self.now - EPOCH

    def sleep(self, seconds):
        self.now += seconds

    def installed(self):
        """Within this context, the `time` module gives the time as the head sees it."""
        return mock.patch.multiple(time, time=self.time, monotonic=self.monotonic, sleep=self.sleep)
