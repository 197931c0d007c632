"""The demo's story: grow from nothing, lose nodes under plain jobs, and shrink to nothing."""

import pytest

from tests.demo import tell_real_story
from tests.marks import on


@pytest.mark.quick
def test_the_demos_story_comes_true(lab, capsys):
    tell_real_story(lab)

    assert "ok: the cluster is back to no nodes" in capsys.readouterr().out


@pytest.mark.waits_long
@pytest.mark.timeout(900)
@on("stock-sge", "stock-slurm")
def test_the_demos_story_comes_true_at_the_stock_settings(lab, capsys):
    tell_real_story(lab)

    assert "ok: the cluster is back to no nodes" in capsys.readouterr().out
