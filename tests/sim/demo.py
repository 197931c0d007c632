"""The demo for machines that cannot run the lab: the real rules and commands, in simulated time."""

import configparser
import shlex
import tempfile
from functools import partial
from unittest import mock

import click
from click.testing import CliRunner

from nodectl.cli import main
from tests import narration
from tests.narration import chapter, show
from tests.sim.head import Head, SimEnvironment, sections, simulated_adapters
from tests.sim.lab import SimulatedLab

check = partial(narration.check, poll=0)


def run_simulated_demo(*, like_slurm):
    lab = SimulatedLab(like_slurm)
    with tempfile.TemporaryDirectory() as folder:
        environment, settings = SimEnvironment(folder), configparser.ConfigParser()
        settings.read_dict(sections(folder))
        with open(config := f"{folder}/nodectl.cfg", "w") as file:  # noqa: PTH123
            settings.write(file)

        def nodectl(*arguments):
            result = CliRunner().invoke(main, ["--config", config, *arguments])
            if result.exit_code:
                raise click.ClickException(f"nodectl {arguments[0]} failed: {result}")
            show(shlex.join(["nodectl", *arguments]), result.output)

        adapters = partial(simulated_adapters, world=lab.world)
        with (
            mock.patch("sqswatcher.reconcile.adapters.Adapters", adapters),
            lab.world.clock.installed(),
            environment.ledger.locks.for_daemon(),
        ):
            lab.meanwhile = Head(environment, lab.world).work
            _run_steps(lab, nodectl)
    lab.world.invariants.raise_if_broken()
    click.echo("\nAll checks passed on the simulated cluster.")


def _run_steps(lab, nodectl):
    scheduler, group = lab.scheduler, lab.world.group
    chapter("The cluster has no nodes. One job needs two, and another is too big for any node")
    wide, huge = scheduler.ask(seconds=10, nodes=2), scheduler.ask(slots=64)
    nodectl("jobs")
    check(f"job {wide} runs on two new nodes", lambda: len(scheduler.running().get(wide, ())) == 2)
    nodectl("why", huge)
    nodectl("status")
    dying, survivor = group.in_service

    chapter(f"{dying.name} dies with two jobs, one rerunnable. nodectl is paused to show them")
    check(f"job {wide} has finished", lambda: wide not in scheduler.jobs())
    rerunnable, once_only = (scheduler.submit(40, rerun=r, on=dying.name) for r in (True, False))
    nodectl("pause", "--reason", "to show the problem")
    lab.kill(dying)
    check("the scheduler still says that both jobs run", lambda: len(scheduler.running()) == 2)
    nodectl("jobs")

    chapter("nodectl resumes, and clears the dead host by itself")
    nodectl("resume")
    check("the scheduler no longer lists the dead host", lambda: scheduler.forgot(dying.name))
    check(
        f"job {rerunnable} runs again, on {survivor.name}",
        lambda: scheduler.running().get(rerunnable) == {survivor.name},
    )
    check(f"job {once_only} was deleted, not rerun", lambda: once_only not in scheduler.jobs())
    nodectl("history", "--jobs")

    chapter(f"The job finishes, and {survivor.name} is retired once it has been idle long enough")
    check(
        "the cluster is back to no nodes",
        lambda: scheduler.forgot(survivor.name) and not group.desired,
    )
    nodectl("status", "--all")
