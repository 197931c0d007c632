"""The demo: a cluster grows, loses nodes and shrinks. Each step is checked in the scheduler."""

import shlex
import time
from functools import partial

import click

from tests import narration
from tests.lab import network
from tests.lab.aws_layer import TERMINATE
from tests.lab.cluster import SCHEDULERS, Lab
from tests.lab.site import UNTIL_TOLD
from tests.lab.waiting import until
from tests.narration import chapter, show
from tests.sim.demo import run_simulated_demo

# At the stock settings, Grid Engine hears from a host only every 40 s.
TIMEOUT_SECONDS = 180

check = partial(narration.check, timeout=TIMEOUT_SECONDS)


def nodectl(lab, *arguments):
    show(shlex.join(["nodectl", *arguments]), lab.nodectl(*arguments).stdout)


def cluster_grows(lab):
    scheduler = lab.scheduler
    chapter("The cluster has no nodes. One job needs three, and another needs more than MaxSize")
    lab.aws.groups["demo-compute"].max_size = 3
    wide, huge = scheduler.ask(UNTIL_TOLD, nodes=3), scheduler.ask(nodes=4)
    nodectl(lab, "jobs")
    chapter("sqswatcher starts on the head, launches nodes, and adds them to the scheduler")
    lab.start_daemon()
    check(f"job {wide} runs on three nodes", lambda: len(scheduler.running().get(wide, ())) == 3)
    lab.wait_logged("active:", times=3)
    nodectl(lab, "why", huge)
    nodectl(lab, "hold", "ip-*", "--reason", "keep them for the demo")
    nodectl(lab, "status")
    scheduler.cancel(huge)
    lab.head.write("/opt/lab/home/told", "")
    until(lambda: not scheduler.jobs(), "the jobs to end", TIMEOUT_SECONDS)


def nodes_die(lab):
    """Returns the dead nodes, the job that may be rerun, and the one that may not."""
    scheduler = lab.scheduler
    chapter("Two jobs start, and their nodes die. nodectl is paused to show the problem")
    script = "until [ -e finish ]; do sleep 0.2; done; hostname > result"
    plain, other = scheduler.submit(script), scheduler.submit(script, rerun=not scheduler.reruns)
    click.echo(
        f"Job {plain} was submitted with no options, and job {other} with {scheduler.opposite}."
    )
    hosts = scheduler.wait_running(plain) | scheduler.wait_running(other)
    dead = [node for node in lab.nodes() if node.name in hosts]
    nodectl(lab, "pause", "--reason", "to show the problem")
    lab.kill(*dead)
    check("the scheduler still says that both jobs run", lambda: len(scheduler.running()) == 2)
    for command in scheduler.removal_by_hand(dead[0].name):
        result = lab.head.run(*command, check=False)
        show(" ".join(command), result.stdout + result.stderr)
    check("the host cannot be removed by hand", lambda: dead[0].name in scheduler.hosts())
    nodectl(lab, "jobs")
    return (dead, plain, other) if scheduler.reruns else (dead, other, plain)


def clean_up(lab, dead, rerunnable, once_only):
    scheduler, survivors = lab.scheduler, {node.name for node in lab.nodes()}
    chapter("nodectl resumes, and clears the dead hosts by itself")
    nodectl(lab, "resume")
    check(
        "the scheduler no longer lists the dead hosts",
        lambda: all(scheduler.forgot(n.name) for n in dead),
    )
    check(
        f"job {rerunnable} runs again, on a live node",
        lambda: scheduler.running().get(rerunnable, set()) & survivors,
    )
    check(f"job {once_only} was deleted, not rerun", lambda: once_only not in scheduler.jobs())
    nodectl(lab, "history", "--jobs")
    nodectl(lab, "status")


def nodes_retire(lab):
    chapter("The job finishes, and the nodes are retired once they have been idle for long enough")
    scheduler, nodes = lab.scheduler, {node.id: node for node in lab.nodes()}
    seen, result = [], lab.head.path("/opt/lab/home/result")

    def record_host_state(call, proceed):
        name = nodes[call.parameters["InstanceId"]].name
        seen.append(scheduler.detached(name) and not scheduler.jobs_on(name))
        return proceed()

    lab.aws.faults[TERMINATE] = record_host_state
    lab.head.write("/opt/lab/home/finish", "")
    check("the job wrote its result", lambda: result.exists() and result.read_text())
    nodectl(lab, "release", "ip-*")
    check("the cluster is back to no nodes", lambda: lab.aws.desired() == len(lab.nodes()) == 0)
    check("each host was empty and detached when it was terminated", lambda: seen and all(seen))
    for node in nodes.values():
        lab.wait_logged("gone:", node)
    nodectl(lab, "status", "--all")
    nodectl(lab, "health", "--strict")


def run_demo(lab):
    lab.configure("pool:compute", idle_time="15s", scale_up="yes")
    cluster_grows(lab)
    clean_up(lab, *nodes_die(lab))
    nodes_retire(lab)


@click.command()
@click.option("--scheduler", type=click.Choice(list(SCHEDULERS)), default="sge", show_default=True)
@click.option("--simulated", is_flag=True, help="Use the simulated cluster, which needs no root.")
@click.option("--stock", is_flag=True, help="Keep the scheduler's default timers, which is slower.")
def main(scheduler, simulated, stock):
    """Run the real daemons on a real scheduler in namespaces. No AWS account is used."""
    if problem := "--simulated was given" if simulated else network.why_unavailable():
        click.secho(f"Using a simulated cluster and scheduler, because {problem}.", bold=True)
        run_simulated_demo(like_slurm=scheduler == "slurm")
        return
    began = time.monotonic()
    with Lab(scheduler, stock=stock) as lab:
        run_demo(lab)
    click.echo(
        f"\nAll checks passed in {time.monotonic() - began:.0f} s. The lab has been removed."
    )


if __name__ == "__main__":
    main(prog_name="scripts/demo")
