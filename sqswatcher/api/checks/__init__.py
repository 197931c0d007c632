"""The checks that `nodectl doctor` runs. They are all read-only."""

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
        """Report an error in the check as a finding, so that the other checks still run."""
        try:
            yield from self.find()
        except (NodectlError, SchedulerError, OSError) as error:
            yield Finding(f"{self.topic}_failed", str(error), self.fix_if_it_fails)
