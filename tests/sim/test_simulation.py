import logging

import pytest

from tests.sim.demo import tell_story
from tests.sim.guards import GUARDS
from tests.sim.head import Premises
from tests.sim.run import simulate

SEEDS = range(300)
# Only to save time: `scripts/simulate --guards` prints them afresh.
LIKELY_SEEDS = {
    "the read after the fence": [46],
    "the second witness": [120],
    "waiting for dead_after": [4],
    "the mass-failure guard": [55],
    "sparing the heir's own jobs": [53],
    "respect for reservations": [46],
    "asking the watcher": [14],
    "hold": [169],
    "respect for Standby": [150],
    "respect for an administrator's fence": [100],
    "waiting for EC2 before requeueing": [78],
    "the single decrement": [183],
}


@pytest.fixture
def premises(tmp_path, caplog):
    caplog.set_level(logging.CRITICAL)
    premises = Premises(tmp_path)
    yield premises
    premises.ledger.database.close()


@pytest.mark.parametrize("first", [pytest.param(0, marks=pytest.mark.quick), *SEEDS[25::25]])
def test_every_promise_holds_at_every_step_and_the_cluster_converges(premises, first):
    traces = [simulate(premises, seed) for seed in range(first, first + 25)]

    assert any("was requeued" in line for trace in traces for line in trace)


def test_a_seed_always_tells_the_same_story(premises):
    first, other, again = (simulate(premises, seed) for seed in (1, 2, 1))

    assert first == again != other


@pytest.mark.parametrize("name", GUARDS)
def test_the_removal_of_a_guard_is_noticed(premises, name):
    assert GUARDS[name].first_to_catch(premises, [*LIKELY_SEEDS.get(name, []), *SEEDS])


def test_the_demos_story_comes_true_on_the_simulated_cluster(capsys):
    tell_story(like_slurm=False)

    assert "ok: the cluster is back to no nodes" in capsys.readouterr().out
