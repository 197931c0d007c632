"""Checks a message against a model, and says what is wrong with it."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

JsonObject = dict[str, Any]
ModelT = TypeVar("ModelT", bound=BaseModel)


class BadMessageError(Exception):
    """The message is rejected and set aside. The exception's text says why."""


def load_object(text: str, what: str) -> JsonObject:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadMessageError(f"{what} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadMessageError(f"{what} is not a JSON object")
    return value


def validate(model: type[ModelT], fields: JsonObject) -> ModelT:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        name = ".".join(map(str, detail["loc"]))
        if detail["type"] == "missing":
            raise BadMessageError(f"missing field: {name}") from None
        cause = f" is {detail['ctx']['error']}" if detail["type"] == "value_error" else ""
        raise BadMessageError(f"bad field: {name}{cause}") from None
