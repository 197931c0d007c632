"""One seed: a stretch of faults, and then calm, in which the cluster must come right."""

import random

from tests.sim.aws import POOLS, Group
from tests.sim.effects import Effects
from tests.sim.head import Head
from tests.sim.mischief import Mischief
from tests.sim.promises import BrokenPromiseError
from tests.sim.universe import HEAD_ADDRESS, Universe

STORMY_STEPS = 50
CALM_STEPS = 250
FAULTS = {
    "crash": 0.015,
    "failure": 0.03,
    "slow": 0.02,
    "stale": 0.3,
    "unlisted": 0.3,
    "lost": 0.2,
    "repeated": 0.1,
    "late": 0.2,
    "reuse": 0.7,
    "race": 0.3,
    "broken image": 0.1,
}


def simulate(premises, seed):
    """Returns its trace."""
    return _run(premises, seed, record=False).trace


def digest_effects(premises, seed):
    return _run(premises, seed, record=True).effects.digest


def _run(premises, seed, *, record):
    """Whatever it raises carries the seed and the trace as notes."""
    choose = random.Random(seed)
    group = Group(minimum=choose.choice([0, 0, 1, 2]), maximum=6, hook=choose.random() < 0.4)
    second = Group(POOLS[1], maximum=choose.choice([0, 0, 3]), hook=choose.random() < 0.4)
    temper = {"like_slurm": choose.random() < 0.5, "watchers": choose.random() < 0.8}
    universe = Universe(seed, group=group, second=second, **temper)
    clock_steps = choose.random() < 0.2
    # Each seed leaves some faults out, since a world that has them all at once gets little done.
    universe.odds = {fault: odds for fault, odds in FAULTS.items() if choose.random() < 0.7}
    if clock_steps:
        universe.odds.pop("reuse", None)
    universe.note(f"{temper}, {vars(group)}, {vars(second)}, {universe.odds}")
    universe.effects = Effects(universe) if record else None
    premises.empty()
    try:
        with universe.clock.installed():
            _live(universe, Head(premises, universe), clock_steps)
    except Exception as error:
        error.add_note("\n".join(universe.trace))
        error.add_note(f"Seed {seed}. Repeat it with: scripts/simulate --seed {seed}")
        raise
    return universe


def _live(universe, head, clock_steps):
    universe.add_static(HEAD_ADDRESS, "i-000000000000000aa")
    universe.add_static("10.0.9.2").state = "stopped"
    universe.add_static("10.0.9.3", "i-000000000000000bb").state = "stopped"
    # One bad host is never mended, and the others must come right in spite of it.
    universe.master.hosts[universe.add_static("10.0.9.4").name].unreadable = True
    mischief = Mischief(universe, head, clock_steps=clock_steps)
    universe.between_calls = mischief.race
    for _ in range(STORMY_STEPS):
        mischief.step()
        universe.tick(universe.random.choice([1, 3, 7, 10, 10, 15]))
        if mischief.head_is_down:
            universe.promises.head_was_down_at = universe.clock.now
        else:
            head.work()
        universe.promises.raise_if_broken()
    universe.note("* calm")
    universe.odds = {}
    mischief.mend()
    for machine in universe.members:
        machine.daemon_broken = False
    for _ in range(CALM_STEPS):
        universe.tick(25)
        head.work()
        mischief.follow_alerts()
        universe.promises.raise_if_broken()
        if not (amiss := _amiss(universe)):
            return
    raise BrokenPromiseError("P2", f"the cluster does not converge: {amiss}")


def _amiss(universe):
    master, groups = universe.master, universe.groups
    alive = [machine for machine in universe.machines if machine.ours and machine.powered]
    wrong = {
        "jobs remain": list(master.tasks),
        "zombie hosts": master.hosts.keys() - universe.static.keys() - {m.name for m in alive},
        "instances that do not serve": [m.id for m in alive if not master.serving(m.name)],
        "groups that are not at their MinSize": [
            group.name
            for group in groups
            if not sum(m.group is group for m in alive) == group.desired == group.minimum
        ],
        "hooks are held": [machine.id for group in groups for machine in group.hooked_until],
    }
    return {what: which for what, which in wrong.items() if which}
