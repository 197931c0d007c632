"""Waiting for conditions, never for fixed times."""

import time


def until(condition, what, timeout=60, poll=0.2):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(poll)
    return value
