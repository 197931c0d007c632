"""Checks whether a sender is trusted to report on an instance.

The check uses SenderId, which SQS sets and the sender cannot choose.
"""

from collections.abc import Collection

from nodecore.messages import is_instance_id
from nodecore.text import printable
from sqswatcher.intake.validation import BadMessageError


def why_untrusted(sender: str, instance_id: str, trusted: Collection[str]) -> str | None:
    """Returns why the sender is not trusted, or None if it is AWS or the instance itself.

    An instance's SenderId is ROLE-ID:INSTANCE-ID. An AWS service's SenderId has no colon.
    """
    principal, _, session = sender.partition(":")
    by_instance = is_instance_id(session)
    if by_instance and session != instance_id:
        raise BadMessageError(f"forged: {session} sent it, but it is about {instance_id}")
    if principal in trusted or (principal and not trusted and (by_instance or not session)):
        return None
    if not principal:
        return "its sender is unknown"
    return f"its sender, {printable(principal)}, is not in trusted_senders"
