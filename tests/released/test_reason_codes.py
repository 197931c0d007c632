"""No released reason code is renamed or dropped."""

import ast
from pathlib import Path

from sqswatcher.model.reason_codes import ReasonCode

ROOT = Path(__file__).parents[2]
RELEASED = set(Path(__file__).with_name("reason-codes.txt").read_text().split())


def calls(name):
    for package in ("nodectl", "schedulers", "sqswatcher"):
        for file in (ROOT / package).rglob("*.py"):
            tree = ast.parse(file.read_text())
            for part in ast.walk(tree):
                if isinstance(part, ast.Call) and getattr(part.func, "id", "") == name:
                    yield tree, part.args[0]


def strings(tree):
    return {part.value for part in ast.walk(tree) if isinstance(part, ast.Constant)}


def codes_of_doctor():
    """Where a finding's code is a variable, it is one of the strings in that file."""
    return {
        text
        for tree, code in calls("Finding")
        for text in strings(tree if isinstance(code, ast.Name) else code)
    }


def test_every_released_code_still_exists():
    assert RELEASED - set(ReasonCode) - codes_of_doctor() == set()


def test_every_reason_that_a_scheduler_gives_for_a_waiting_job_is_a_reason_code():
    given = {text for _, code in calls("PendingReason") for text in strings(code)}

    assert given > {"limited"}
    assert given <= set(ReasonCode)
