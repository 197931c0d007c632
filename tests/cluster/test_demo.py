"""The demo: grow from no nodes, lose nodes that run jobs, and shrink to no nodes."""

import pytest

from tests.demo import run_demo
from tests.marks import on


@pytest.mark.quick
def test_the_demo_passes(lab, capsys):
    run_demo(lab)

    assert "ok: the cluster is back to no nodes" in capsys.readouterr().out


@pytest.mark.waits_long
@pytest.mark.timeout(900)
@on("stock-sge", "stock-slurm")
def test_the_demo_passes_at_the_stock_settings(lab, capsys):
    run_demo(lab)

    assert "ok: the cluster is back to no nodes" in capsys.readouterr().out
