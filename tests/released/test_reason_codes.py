"""No released reason code is renamed or dropped."""

import ast
from pathlib import Path

from schedulers.model import JobOutcome
from sqswatcher.model.node import NOTICE_TEXTS, Action, ActionFailure, DeathEvidence
from sqswatcher.rules.lifecycle import phantom_jobs

ROOT = Path(__file__).parents[2]
RELEASED = set(Path(__file__).with_name("reason-codes.txt").read_text().split())
CARRIERS = {"Reason", "PendingReason", "AlertCondition", "Finding"}
# The files whose codes pass through a variable on their way to one of those.
INDIRECT = ("nodectl/doctor/names.py", "nodectl/doctor/head.py", "sqswatcher/daemon/alerts.py")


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
        *(phantom_jobs.RUNNING, phantom_jobs.UNCONFIRMED, phantom_jobs.PHANTOM),
        *(f"job_{fate}" for fate in JobOutcome),
        *(f"instance_{ending}" for ending in DeathEvidence),
        *(ActionFailure(step, "", 1, 0).reason.code for step in Action),
    }

    assert RELEASED - codes_in_the_source() - computed == set()
