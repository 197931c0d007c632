"""Files one batch of messages in the ledger, and says how soon they call for a pass."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from nodecore.messages import NodeMessage
from nodecore.settings import Settings
from sqswatcher.intake.decoding import Hint, UnreadableError, Unused, decode
from sqswatcher.ledger.inbox import Inbox
from sqswatcher.rules.node import State
from sqswatcher.rules.world import Report

TALLIES = ("accepted", "foreign", "ignored", "set_aside")


class Urgency(IntEnum):
    NONE = 0
    SOON = 1
    NOW = 2


@dataclass(frozen=True)
class Letter:
    message_id: str
    body: str
    sent_at: float
    """On the ledger's steady clock."""


@dataclass
class Filed:
    urgency: Urgency = Urgency.NONE
    set_aside: dict[str, str] = field(default_factory=dict)
    """Causes, by message id."""


def file_letters(letters: Sequence[Letter], inbox: Inbox, settings: Settings) -> Filed:
    filed, tally = Filed(), Counter[str]()
    for letter in letters:
        try:
            outcome, urgency = _file(letter, inbox, settings)
        except UnreadableError as error:
            outcome, urgency = "set_aside", Urgency.NONE
            inbox.put_aside(letter.message_id, letter.sent_at, letter.body, str(error))
            filed.set_aside[letter.message_id] = str(error)
        tally[outcome] += 1
        filed.urgency = max(filed.urgency, urgency)
    inbox.count(tally)
    return filed


def _file(letter: Letter, inbox: Inbox, settings: Settings) -> tuple[str, Urgency]:
    message = decode(letter.body)
    if isinstance(message, NodeMessage):
        if message.cluster != settings.cluster.name:
            return "foreign", Urgency.NONE
        return "accepted", _store_report(message, letter.sent_at, inbox)
    if message.group not in (None, *(pool.group for pool in settings.pools.values())):
        return "foreign", Urgency.NONE
    if isinstance(message, Unused):
        return "ignored", Urgency.NONE
    return _weigh_hint(message, inbox)


def _weigh_hint(hint: Hint, inbox: Inbox) -> tuple[str, Urgency]:
    state = inbox.state_of(hint.instance_id)
    if state is State.GONE and not hint.arriving:
        return "accepted", Urgency.NONE
    if state or hint.addressed:
        return "accepted", Urgency.NOW
    # EC2's events name no group, so every instance in the account sends them.
    return "foreign", Urgency.SOON if hint.arriving else Urgency.NONE


def _store_report(message: NodeMessage, sent_at: float, inbox: Inbox) -> Urgency:
    new = Report(
        instance_id=message.instance_id,
        boot_id=message.boot_id,
        sequence=message.sequence,
        sent_at=sent_at,
        active_at=sent_at - message.quiet_seconds,
        heartbeat_seconds=message.heartbeat_seconds,
        jobs=message.jobs,
        logins=message.logins,
        hold=message.hold,
    )
    old = inbox.report(new.instance_id)
    if old and (
        new.sequence <= old.sequence if new.boot_id == old.boot_id else new.sent_at < old.sent_at
    ):
        return Urgency.NONE
    inbox.store(new)
    if old is None or message.kind == "ready":
        return Urgency.NOW
    return Urgency.SOON if new.activity != old.activity else Urgency.NONE
