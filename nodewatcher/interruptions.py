"""Watches the metadata service for what AWS is about to do to this instance."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime

from nodecore.errors import NodectlError
from nodecore.maintenance import ec2_event_ends_jobs
from nodewatcher.imds import ImdsClient, ImdsResponse

log = logging.getLogger(__name__)

# Only a Spot warning is short of time, so the rest is read at every few looks.
POLLS_BETWEEN_FULL_READS = 5
# The service's clock is in whole seconds, so one deadline reads a little differently each time.
SAME_DEADLINE_SECONDS = 5

Deadlines = Mapping[str, float | None]
"""By kind of notice: when it ends the jobs, on the monotonic clock, or None if it does not."""


class InterruptionPoller:
    """What cannot be read stays as it was last known."""

    def __init__(self, metadata: ImdsClient, announce: Callable[[Deadlines], None]) -> None:
        self._metadata = metadata
        self._announce = announce
        self._deadlines: dict[str, float | None] = {}
        self._looks = 0
        self.may_join = False
        """It is not bound for a warm pool, where it must not register with the scheduler."""

    def poll(self) -> None:
        readers = [self._read_spot]
        if self._looks % POLLS_BETWEEN_FULL_READS == 0 or not self.may_join:
            readers += [self._read_target_state, self._read_rebalance, self._read_maintenance]
        self._looks += 1
        failures = []
        for read in readers:
            try:
                read()
            except NodectlError as error:
                failures.append(error)
            except (ValueError, KeyError, TypeError) as error:
                failures.append(NodectlError(f"cannot understand a notice from AWS: {error!r}"))
        if failures:
            raise failures[0]
        self._announce(dict(self._deadlines))

    def _read_target_state(self) -> None:
        try:
            item = self._metadata.get("autoscaling/target-lifecycle-state")
        except NodectlError:
            # A service that is down from the start must not keep a good node from its work.
            self.may_join = self.may_join or self._looks == 1
            raise
        self.may_join = not (item and item.text.startswith("Warmed"))

    def _read_spot(self) -> None:
        if item := self._metadata.get("spot/instance-action"):
            self._note("spot", _steady(datetime.fromisoformat(json.loads(item.text)["time"]), item))

    def _read_rebalance(self) -> None:
        if self._metadata.get("events/recommendations/rebalance"):
            self._note("rebalance", None)

    def _read_maintenance(self) -> None:
        item = self._metadata.get("events/maintenance/scheduled")
        listed = json.loads(item.text or "[]") if item else []
        events = [event for event in listed if event["State"] == "active"]
        if item and events:
            harmful = [event for event in events if ec2_event_ends_jobs(event["Code"])]
            starts = [_steady(parsedate_to_datetime(e["NotBefore"]), item) for e in harmful]
            self._note("maintenance", min(starts, default=None))
        elif "maintenance" in self._deadlines:
            log.info("AWS has withdrawn its maintenance notice")
            del self._deadlines["maintenance"]

    def _note(self, kind: str, deadline: float | None) -> None:
        known = self._deadlines.get(kind)
        if kind not in self._deadlines:
            log.warning("AWS has given a %s notice", kind)
        elif known == deadline or (
            known and deadline and abs(known - deadline) < SAME_DEADLINE_SECONDS
        ):
            return
        self._deadlines[kind] = deadline
        self._announce(dict(self._deadlines))


def _steady(when: datetime, item: ImdsResponse) -> float:
    return time.monotonic() + when.timestamp() - item.served_at
