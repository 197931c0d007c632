"""Simulated time, and the means of making the product live by it."""

import contextlib
import sys
import time

EPOCH = 1_800_000_000


class Clock:
    """It stands in for the `time` module, as the head sees it."""

    def __init__(self):
        self.now = float(EPOCH)
        """The true time, which AWS and the scheduler keep."""
        self.step = 0
        """How far the head's wall clock is from that."""

    def time(self):
        return self.now + self.step

    def monotonic(self):
        return self.now - EPOCH

    def sleep(self, seconds):
        self.now += seconds

    @contextlib.contextmanager
    def installed(self):
        ours = [
            m for name, m in sys.modules.items() if name.startswith(("sqswatcher.", "nodectl."))
        ]
        timed = [module for module in ours if getattr(module, "time", None) is time]
        for module in timed:
            module.time = self
        try:
            yield
        finally:
            for module in timed:
                module.time = time
