"""Text for people to read."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Outside text as one line that cannot control a terminal or forge a log entry."""
    return _UNPRINTABLE.sub("?", " ".join(text.split()))


def printable_lines(text: str) -> str:
    return "\n".join(filter(None, map(printable, text.splitlines())))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
