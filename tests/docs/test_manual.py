"""The manual agrees with the code, and its links work."""

import ast
import re

import pytest

from sqswatcher.model.node import TRANSITIONS
from sqswatcher.model.reason_codes import ReasonCode
from tests.docs import reason_codes
from tests.docs.reason_codes import ROOT
from tests.released.test_reason_codes import calls, strings

pytestmark = pytest.mark.quick

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def table_under(page, heading):
    """The cells of each row of the first table after the heading."""
    section = prose(page).split(f"# {heading}\n")[1]
    rows = re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()[2:]
    return [row.strip("|").split("|") for row in rows]


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def codes_of_doctor():
    for tree, code in calls("Finding"):
        if isinstance(code, ast.Constant):
            yield code.value
        elif isinstance(code, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "TOPIC" for p in code.values)
        else:  # a variable, which holds one of the snake_case strings in that file
            yield from (s for s in strings(tree) if re.fullmatch("[a-z]+(_[a-z]+)+", str(s)))


def test_the_page_of_reason_codes_is_up_to_date():
    assert reason_codes.PAGE.read_text() == reason_codes.updated_page(), "run: python -m tests.docs"


def test_every_reason_code_has_a_meaning():
    explained = {entry.code for entry in reason_codes.entries() if entry.heading and entry.meaning}

    assert explained == set(ReasonCode)


def test_every_code_of_doctor_has_a_meaning():
    rows = table_under(reason_codes.PAGE, "Findings of `nodectl doctor`")
    explained = {code for row in rows if row[-1].strip() for code in quoted(row[0])}

    assert explained == set(codes_of_doctor())


def test_the_table_of_states_has_the_transitions_that_the_code_allows():
    rows = table_under(DOCS / "architecture.md", "Node states")

    assert {quoted(row[0])[0]: set(quoted(row[-1])) for row in rows} == TRANSITIONS


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)

    assert broken == []


@pytest.mark.parametrize("name", ["architecture.md", "contributing.md"])
def test_every_path_in_the_repository_exists(name):
    """Paths are given from the repository's root. One with a word in capitals is a pattern."""
    words = [text.split()[0] for text in quoted(prose(DOCS / name))]
    paths = [w for w in words if re.fullmatch(r"[a-z][a-z0-9_.-]*(/[a-z0-9_./-]*|\.(py|toml))", w)]

    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
