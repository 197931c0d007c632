import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import TypeAdapter

from nodecore.durations import format_duration, parse_duration
from nodecore.errors import SettingsError
from nodecore.settings import (
    SECTIONS,
    load_settings,
    section_keys,
)
from nodectl.cli import main
from schedulers.config import CommonPoolOptions

EXTRA = "idle_time = 10m\nqueues = a.q b.q\n[node]\nstart_command = a; b 100% # c\n"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("[cluster]", "[Cluster]").replace("name", "NAME").encode(),
        lambda text: text.replace("\n", "\n  ").encode(),
        lambda text: text.replace("= demo\n", '= "demo" ; ours\n').encode(),
        lambda text: text.replace("10m", "10 Min  # generous").encode(),
        lambda text: text.replace("a.q b.q", "a.q,\n   b.q").encode(),
        lambda text: f"# caf\xe9\n{text}".encode("latin-1"),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(config, resave):
    text = config.read_text() + EXTRA
    config.write_text(text)
    clean = load_settings(config, head=True)
    assert clean.node.start_command == "a; b 100% # c"
    assert clean.backend.pools["compute"].queues == ("a.q", "b.q")

    config.write_bytes(resave(text))

    assert load_settings(config, head=True) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("group", "idle_tme = 1m\ngroup", "unknown key 'idle_tme'; did you mean 'idle_time'?"),
        ("group", "dead_after = 1m\ngroup", "'dead_after'; it belongs in [cluster]"),
        ("= sge", "= sgee", "[cluster] scheduler = 'sgee': did you mean 'sge'?"),
        ("group", "slots = core\ngroup", "slots = 'core': did you mean 'cores'?"),
        ("group", "idle_time = 10\ngroup", "idle_time = '10': a duration needs a unit"),
        ("group", "queues = all.q -f\ngroup", "queues = 'all.q -f': expected letters"),
        ("us-west-2", "us-west-2a", "expected a region such as us-west-2"),
        ("name = demo", "name =", "[cluster] name is required"),
        ("name = demo", "name = a\nname = b", "line 3: [cluster] name is set twice"),
        ("name = demo", "name demo", "line 2: expected 'key = value'"),
        ("[pool:", "[pol:", "unknown section [pol:compute]; did you mean 'pool:compute'?"),
        ("[pool:compute]\ngroup = demo-compute", "", "the head needs a [pool:NAME]"),
        ("[pool:", "[pool:b]\ngroup = demo-compute\n[pool:", "two pools have group = demo-compute"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_exit_status_2(config, old, new, message):
    config.write_text(config.read_text().replace(old, new, 1))

    result = CliRunner().invoke(main, ["--config", str(config), "status"])

    assert result.exit_code == 2
    assert f"{config}: " in result.stderr
    assert message in result.stderr


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SettingsError, match=r"nope\.cfg: No such file"):
        load_settings(tmp_path / "nope.cfg", head=False)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("0.5 sec", 0.5)])
def test_durations_are_read(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0s", "-1s", "10 parsecs", "1,5h", "1h30"])
def test_other_text_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_durations_are_shown_in_two_units():
    assert list(map(format_duration, [0, 45, 600, 7530, 86401])) == [
        "0s",
        "45s",
        "10m",
        "2h5m",
        "1d",
    ]


def documented_defaults(kind):
    """Each key in the manual's tables for this section, with the text of its Default column."""
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    section = manual.partition(f"\n## `[{kind}]`\n")[2].partition("\n## ")[0]
    return re.findall(r"(?m)^\| `([a-z_]+)` \| (.*?) \|", section)


@pytest.mark.parametrize("kind", SECTIONS)
def test_the_manual_documents_every_key_and_no_other(kind):
    documented = [key for key, _ in documented_defaults(kind)]

    assert sorted(documented) == sorted(set(section_keys(kind)))


@pytest.mark.parametrize("kind", SECTIONS)
def test_the_manual_gives_the_real_defaults(kind):
    documented = dict(documented_defaults(kind))

    for model in SECTIONS[kind]:
        for key, field in model.model_fields.items():
            if field.is_required():
                assert documented[key] == "required", key
            elif field.default in (None, "", ()):
                assert documented[key] in ("none", "automatic"), key
            else:
                parser = TypeAdapter(field.rebuild_annotation())
                assert parser.validate_python(documented[key].strip("`")) == field.default, key


def test_no_schedulers_option_is_required_or_clashes_with_another_key():
    """Every site's file is checked against the options of all schedulers."""
    for kind in ("cluster", "pool:NAME"):
        common, *options = SECTIONS[kind]
        keys = list(common.model_fields)
        for model in options:
            assert not [key for key, field in model.model_fields.items() if field.is_required()]
            keys += model.model_fields.keys() - CommonPoolOptions.model_fields.keys()
        assert len(keys) == len(set(keys))
