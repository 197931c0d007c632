"""The checks of `nodectl doctor`. None changes anything."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nodecore.errors import NodectlError
from schedulers.checks import Finding
from schedulers.model import SchedulerError


@dataclass(frozen=True)
class SetupCheck:
    topic: str
    find: Callable[[], Iterator[Finding]]
    fix_if_it_fails: str = ""

    def run(self) -> Iterator[Finding]:
        """A check that cannot be made is itself a finding, so the others still run."""
        try:
            yield from self.find()
        except (NodectlError, SchedulerError, OSError) as error:
            yield Finding(f"{self.topic}_failed", str(error), self.fix_if_it_fails)
