"""Files one batch of messages in the ledger, and says how soon they call for a pass."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

from nodecore.logs import printable
from nodecore.messages import NodeMessage
from nodecore.settings import Settings
from sqswatcher.intake import trust
from sqswatcher.intake.decoding import Hint, Unused, decode
from sqswatcher.intake.fields import UnreadableError
from sqswatcher.intake.warnings import Warnings
from sqswatcher.ledger.inbox import Inbox
from sqswatcher.rules.node import NOTICE_TEXTS, Cause, State
from sqswatcher.rules.notices import OVERRUN_SECONDS, same_time
from sqswatcher.rules.world import Notice, Report

TALLIES = ("accepted", "foreign", "ignored", "set_aside")
# A notice that may be forged fences its node for no longer than this.
DOUBTFUL_SECONDS = 600
BOOTS_REMEMBERED = 8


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
    stamp: float
    """The same moment in epoch seconds, by AWS's clock."""
    sender: str = ""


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
    message = decode(letter.body, letter.stamp)
    if isinstance(message, NodeMessage):
        if message.cluster != settings.cluster.name:
            return "foreign", Urgency.NONE
        doubt = trust.doubt(letter.sender, message.instance_id, settings.cluster.trusted_senders)
        return "accepted", _store_report(_report(message, letter, doubt, inbox), message, inbox)
    if isinstance(message, Warnings):
        return _store_warnings(message, letter, inbox, settings)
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


def _store_warnings(
    message: Warnings, letter: Letter, inbox: Inbox, settings: Settings
) -> tuple[str, Urgency]:
    trusted, shift = settings.cluster.trusted_senders, letter.sent_at - letter.stamp
    doubts = [trust.doubt(letter.sender, n.instance_id, trusted) for n in message.notices]
    ours, urgency = False, Urgency.NONE
    for notice, doubt in zip(message.notices, doubts, strict=True):
        steady = replace(
            notice,
            issued_at=min(notice.issued_at, letter.stamp),
            deadline=None if notice.deadline is None else notice.deadline + shift,
            expires_at=None if notice.expires_at is None else notice.expires_at + shift,
        )
        # Stored even if it is not ours: it may be about an instance that we have yet to see.
        news = inbox.warn(_doubted(steady, doubt, letter))
        if inbox.state_of(notice.instance_id):
            ours, urgency = True, Urgency.NOW if news else urgency
    return "accepted" if ours else "foreign" if message.notices else "ignored", urgency


def _doubted(notice: Notice, doubt: str | None, letter: Letter) -> Notice:
    """Filed as an event of its own, a doubtful word cannot replace or cancel a true one."""
    if doubt is None:
        return notice
    expires_at = min(notice.expires_at or math.inf, letter.sent_at + DOUBTFUL_SECONDS)
    return replace(notice, event="doubted", doubt=doubt, expires_at=expires_at)


def _report(message: NodeMessage, letter: Letter, doubt: str | None, inbox: Inbox) -> Report:
    notices = []
    for said in message.notices or ():
        if said.kind in NOTICE_TEXTS and said.kind != Cause.HOOK:
            cause = Cause(said.kind)
            notice = Notice(message.instance_id, cause, "watcher", letter.stamp)
            if said.seconds_left is not None and cause in OVERRUN_SECONDS:
                deadline = letter.sent_at + said.seconds_left
                notice = replace(
                    notice, deadline=deadline, expires_at=deadline + OVERRUN_SECONDS[cause]
                )
            notices.append(_doubted(notice, doubt, letter))
    booted_at = None
    if message.uptime_seconds is not None and doubt is None:
        booted_at = time.time() - (inbox.now - letter.sent_at) - message.uptime_seconds
    return Report(
        instance_id=message.instance_id,
        boot_id=message.boot_id,
        sequence=message.sequence,
        sent_at=letter.sent_at,
        active_at=letter.sent_at - message.quiet_seconds,
        heartbeat_seconds=message.heartbeat_seconds,
        jobs=message.jobs,
        job_numbers=message.job_numbers,
        logins=message.logins,
        hold=message.hold,
        notices=tuple(notices),
        booted_at=booted_at,
        start_problem=printable(message.start_problem),
        uptime_seconds=message.uptime_seconds,
        doubted=doubt is not None,
    )


def _store_report(new: Report, message: NodeMessage, inbox: Inbox) -> Urgency:
    old = inbox.report(new.instance_id)
    if old and not _supersedes(new, old):
        return Urgency.NONE
    if old and not old.doubted:
        ended = (old.boot_id,) if old.boot_id != new.boot_id else ()
        new = replace(new, former_boots=(*old.former_boots, *ended)[-BOOTS_REMEMBERED:])
    if old and message.notices is None:
        new = replace(new, notices=old.notices)
    inbox.store(new)
    if old is None or message.kind == "ready" or not _same_notices(new, old):
        return Urgency.NOW
    return Urgency.SOON if new.activity != old.activity else Urgency.NONE


def _supersedes(new: Report, old: Report) -> bool:
    if new.doubted != old.doubted:
        return old.doubted
    if new.boot_id == old.boot_id:
        return new.sequence > old.sequence
    # A message that is sent again gets a new timestamp, and must not pass for a reboot.
    return new.sent_at >= old.sent_at and new.boot_id not in old.former_boots


def _same_notices(new: Report, old: Report) -> bool:
    return len(new.notices) == len(old.notices) and all(
        one.cause is other.cause and same_time(one.deadline, other.deadline)
        for one, other in zip(new.notices, old.notices, strict=True)
    )
