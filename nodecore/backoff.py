"""Exponential back-off between retries."""


def backoff_seconds(first: float, failures: int, longest: float) -> float:
    """Return `first` after one failure, and double it for each further one, up to `longest`."""
    doublings = min(failures - 1, 16)
    return min(first * (1 << doublings), max(longest, first))
