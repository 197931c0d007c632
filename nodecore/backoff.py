"""How long to wait before trying again."""


def backoff_seconds(first: float, failures: int, longest: float) -> float:
    """`first` after one failure, and twice as long after each further one, up to `longest`."""
    doublings = min(failures - 1, 16)
    return min(first * (1 << doublings), max(longest, first))
