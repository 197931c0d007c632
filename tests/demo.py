"""A node's whole life, narrated. Every claim is checked against the scheduler itself."""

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
from tests.sim.demo import tell_story

# At the stock settings, Grid Engine hears from a host only every 40 s.
PATIENCE_SECONDS = 180

check = partial(narration.check, timeout=PATIENCE_SECONDS)


def nodectl(lab, *arguments):
    show(shlex.join(["nodectl", *arguments]), lab.nodectl(*arguments).stdout)


def cluster_grows(lab):
    scheduler = lab.scheduler
    chapter("The cluster has no nodes. One job needs three, and another more than MaxSize allows")
    lab.aws.groups["demo-compute"].max_size = 3
    wide, huge = scheduler.ask(UNTIL_TOLD, nodes=3), scheduler.ask(nodes=4)
    nodectl(lab, "jobs")
    chapter("sqswatcher starts on the head, launches what is needed, and takes the nodes in")
    lab.start_daemon()
    check(f"job {wide} runs on three nodes", lambda: len(scheduler.running().get(wide, ())) == 3)
    lab.wait_logged("active:", times=3)
    nodectl(lab, "why", huge)
    nodectl(lab, "hold", "ip-*", "--reason", "keep them for the demo")
    nodectl(lab, "status")
    scheduler.cancel(huge)
    lab.head.write("/opt/lab/home/told", "")
    until(lambda: not scheduler.jobs(), "the jobs to end", PATIENCE_SECONDS)


def nodes_die(lab):
    """Returns the dead nodes, the job that may be rerun, and the one that may not."""
    scheduler = lab.scheduler
    chapter("Two jobs start, and their nodes die. We pause nodectl to look")
    script = "until [ -e finish ]; do sleep 0.2; done; hostname > result"
    plain, other = scheduler.submit(script), scheduler.submit(script, rerun=not scheduler.reruns)
    click.echo(f"Job {plain} has no option, and job {other} has {scheduler.opposite}.")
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
    check("the scheduler has no trace of them", lambda: all(scheduler.forgot(n.name) for n in dead))
    check(
        f"job {rerunnable} runs again, on a live node",
        lambda: scheduler.running().get(rerunnable, set()) & survivors,
    )
    check(f"job {once_only} was ended, not rerun", lambda: once_only not in scheduler.jobs())
    nodectl(lab, "history", "--jobs")
    nodectl(lab, "status")


def nodes_retire(lab):
    chapter("The job finishes, and the nodes are retired once they have been idle for long enough")
    scheduler, nodes = lab.scheduler, {node.id: node for node in lab.nodes()}
    seen, result = [], lab.head.path("/opt/lab/home/result")

    def witness(call, proceed):
        name = nodes[call.parameters["InstanceId"]].name
        seen.append(scheduler.detached(name) and not scheduler.jobs_on(name))
        return proceed()

    lab.aws.faults[TERMINATE] = witness
    lab.head.write("/opt/lab/home/finish", "")
    check("the job wrote its result", lambda: result.exists() and result.read_text())
    nodectl(lab, "release", "ip-*")
    check("the cluster is back to no nodes", lambda: lab.aws.desired() == len(lab.nodes()) == 0)
    check("each was empty and out of service at the terminate call", lambda: seen and all(seen))
    for node in nodes.values():
        lab.wait_logged("gone:", node)
    nodectl(lab, "status", "--all")
    nodectl(lab, "health", "--strict")


def tell_real_story(lab):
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
    if obstacle := "you asked for it" if simulated else network.obstacle():
        click.secho(f"This cluster is simulated, scheduler and all, since {obstacle}.", bold=True)
        tell_story(like_slurm=scheduler == "slurm")
        return
    began = time.monotonic()
    with Lab(scheduler, stock=stock) as lab:
        tell_real_story(lab)
    click.echo(f"\nEverything came true, in {time.monotonic() - began:.0f} s. The lab is gone.")


if __name__ == "__main__":
    main(prog_name="scripts/demo")
