"""A node's whole life, narrated. Every claim is checked against the scheduler itself."""

import shlex
import time

import click

from tests.lab import network
from tests.lab.aws_layer import TERMINATE
from tests.lab.cluster import SCHEDULERS, Lab
from tests.lab.site import UNTIL_TOLD
from tests.lab.waiting import until
from tests.narration import chapter, check, show
from tests.sim.demo import tell_story


def nodectl(lab, *arguments):
    show(shlex.join(["nodectl", *arguments]), lab.nodectl(*arguments).stdout)


def cluster_grows(lab):
    scheduler = lab.scheduler
    chapter("The cluster has no nodes. One job needs two, and another more than any node has")
    wide, huge = scheduler.ask(UNTIL_TOLD, nodes=2), scheduler.ask(gigabytes=64)
    nodectl(lab, "jobs")
    chapter("sqswatcher starts on the head, launches what is needed, and takes the nodes in")
    lab.start_daemon()
    check(f"job {wide} runs on two nodes", lambda: len(scheduler.running().get(wide, ())) == 2)
    check("no more than two were launched", lambda: lab.aws.desired() == 2)
    lab.wait_logged("active:", times=2)
    nodectl(lab, "why", huge)
    nodectl(lab, "hold", "ip-*", "--reason", "keep them for the demo")
    nodectl(lab, "status")
    scheduler.cancel(huge)
    lab.head.write("/opt/lab/home/told", "")
    until(lambda: not scheduler.jobs(), "the jobs to end")
    return lab.nodes()


def node_dies(lab, doomed):
    scheduler = lab.scheduler
    chapter(f"{doomed.short} takes two jobs, one rerunnable, and dies. We pause nodectl to look")
    script = "until [ -e finish ]; do sleep 0.2; done; hostname > result"
    jobs = scheduler.submit(script, on=doomed.name), scheduler.submit(on=doomed.name, rerun=False)
    nodectl(lab, "pause", "--reason", "to show the problem")
    lab.kill(doomed)
    check(
        "the scheduler still says that both jobs run", lambda: set(scheduler.running()) == set(jobs)
    )
    for command in scheduler.removal_by_hand(doomed.name):
        result = lab.head.run(*command, check=False)
        show(" ".join(command), result.stdout + result.stderr)
    check("the host cannot be removed by hand", lambda: doomed.name in scheduler.hosts())
    nodectl(lab, "jobs")
    return jobs


def clean_up(lab, dead, survivor, rerunnable, once_only):
    scheduler = lab.scheduler
    chapter("nodectl resumes, and clears the dead host by itself")
    nodectl(lab, "resume")
    check("no trace of the host is left in the scheduler", lambda: scheduler.forgot(dead.name))
    check(
        f"job {rerunnable} runs again, on {survivor.short}",
        lambda: scheduler.running().get(rerunnable) == {survivor.name},
    )
    check(f"job {once_only} was ended, not rerun", lambda: once_only not in scheduler.jobs())
    nodectl(lab, "history", dead.short)
    nodectl(lab, "status")


def node_retires(lab, node):
    chapter(f"The job finishes, and {node.short} is retired once it has been idle for long enough")
    seen, result = [], lab.head.path("/opt/lab/home/result")

    def witness(_, proceed):
        seen.append((lab.scheduler.jobs_on(node.name), lab.scheduler.detached(node.name)))
        return proceed()

    lab.aws.faults[TERMINATE] = witness
    nodectl(lab, "release", node.short)
    lab.head.write("/opt/lab/home/finish", "")
    check("the job wrote its result", lambda: result.exists() and node.short in result.read_text())
    until(lambda: lab.status()[node.name]["reason_code"] == "idle", "the node to be idle")
    nodectl(lab, "status")
    check("the instance is terminated", lambda: lab.aws.state(node.id) == "terminated")
    check("it was empty and out of service when AWS was called", lambda: seen == [(set(), True)])
    check("the cluster is back to no nodes", lambda: lab.aws.desired() == len(lab.nodes()) == 0)
    lab.wait_logged("gone:", node)
    nodectl(lab, "status", "--all")


@click.command()
@click.option("--scheduler", type=click.Choice(list(SCHEDULERS)), default="sge", show_default=True)
@click.option("--simulated", is_flag=True, help="Use the simulated cluster, which needs no root.")
def main(scheduler, simulated):
    """Run the real daemons on a real scheduler in namespaces. No AWS account is used."""
    if obstacle := "you asked for it" if simulated else network.obstacle():
        click.secho(f"This cluster is simulated, scheduler and all, since {obstacle}.", bold=True)
        tell_story(like_slurm=scheduler == "slurm")
        return
    began = time.monotonic()
    with Lab(scheduler) as lab:
        lab.configure("pool:compute", idle_time="15s", scale_up="yes")
        first, second = cluster_grows(lab)
        jobs = node_dies(lab, first)
        clean_up(lab, first, second, *jobs)
        node_retires(lab, second)
    click.echo(f"\nEverything came true, in {time.monotonic() - began:.0f} s. The lab is gone.")


if __name__ == "__main__":
    main(prog_name="scripts/demo")
