"""Takes typed values out of a message's JSON, or says what is wrong with them."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,32}")

Fields = dict[str, Any]


class BadMessageError(Exception):
    """The message is to be set aside, for this cause."""


def parse(text: str, what: str) -> Fields:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadMessageError(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadMessageError(f"{what} is not a JSON object")
    return value


def text(fields: Fields, key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str):
        raise BadMessageError(f"{'missing' if value is None else 'bad'} field: {key}")
    return value


def instance_id(fields: Fields, key: str) -> str:
    value = text(fields, key)
    if not INSTANCE_ID.fullmatch(value):
        raise BadMessageError(f"bad field: {key} is not an instance id")
    return value


def epoch(fields: Fields, key: str, read: Callable[[str], datetime]) -> float:
    try:
        when = read(text(fields, key))
        return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise BadMessageError(f"bad field: {key} is not a time") from None
