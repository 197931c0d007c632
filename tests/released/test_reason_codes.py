"""No released reason code is renamed or dropped."""

import ast
from pathlib import Path

from schedulers.values import Fate
from sqswatcher.rules import presence
from sqswatcher.rules.node import NOTICE_TEXTS, Ending, Step, Trouble

ROOT = Path(__file__).parents[2]
RELEASED = set(Path(__file__).with_name("reason-codes.txt").read_text().split())
CARRIERS = {"Reason", "Obstacle", "Concern", "Finding"}
# The files whose codes pass through a variable on their way to one of those.
INDIRECT = ("nodectl/doctor/names.py", "nodectl/doctor/head.py", "sqswatcher/alerting.py")


def strings(tree):
    return {part.value for part in ast.walk(tree) if isinstance(part, ast.Constant)}


def codes_in_the_source():
    codes = {code for name in INDIRECT for code in strings(ast.parse((ROOT / name).read_text()))}
    for package in ("nodectl", "schedulers", "sqswatcher"):
        for file in (ROOT / package).rglob("*.py"):
            for part in ast.walk(ast.parse(file.read_text())):
                if isinstance(part, ast.Call) and getattr(part.func, "id", "") in CARRIERS:
                    codes |= strings(part.args[0])
    return codes


def test_every_released_code_is_still_given():
    computed = {
        *NOTICE_TEXTS,
        *(presence.RUNNING, presence.UNCONFIRMED, presence.PHANTOM),
        *(f"job_{fate}" for fate in Fate),
        *(f"instance_{ending}" for ending in Ending),
        *(Trouble(step, "", 1, 0).reason.code for step in Step),
    }

    assert RELEASED - codes_in_the_source() - computed == set()
