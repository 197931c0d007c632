"""Times conditions across passes and restarts. One that a pass does not see again starts afresh."""

from collections.abc import Mapping


class Timers:
    def __init__(self, before: Mapping[str, float], now: float) -> None:
        self._before = before
        self._now = now
        self.running: dict[str, float] = {}

    def seconds(self, kind: str, subject: str) -> float:
        """Note that the condition holds now, and say for how long it has."""
        key = f"{kind} {subject}"
        self.running[key] = self._before.get(key, self._now)
        return self._now - self.running[key]

    def keep(self, kind: str) -> None:
        """For conditions that this pass could not look at."""
        self.running |= {k: since for k, since in self._before.items() if k.startswith(f"{kind} ")}
