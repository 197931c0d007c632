"""Waiting for conditions, never for fixed times."""

# Imported by name, so that the simulation's patch of the `time` module does not affect them.
from time import monotonic, sleep


def until(condition, what, timeout=60, poll=0.2):
    """Return the first true value of `condition()`."""
    deadline = monotonic() + timeout
    while not (value := condition()):
        if monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        sleep(poll)
    return value
