"""A node's whole life, narrated. Every claim is checked against the scheduler itself."""

import shlex
import time

import click

from tests.lab import network
from tests.lab.aws_layer import TERMINATE
from tests.lab.cluster import SCHEDULERS, Lab
from tests.lab.waiting import until


def chapter(title):
    click.secho(f"\n== {title}", bold=True)


def check(claim, condition):
    try:
        until(condition, claim)
    except TimeoutError:
        raise click.ClickException(f"this did not come true: {claim}") from None
    click.secho(f"ok: {claim}", fg="green")


def show(command, output):
    click.secho(f"$ {command}", fg="cyan")
    click.echo(output.rstrip())


def nodectl(lab, *arguments):
    show(shlex.join(["nodectl", *arguments]), lab.nodectl(*arguments).stdout)


def nodes_join(lab):
    chapter("Two instances launch. Each runs nodewatcher; sqswatcher on the head takes them in")
    lab.start_daemon()
    nodes = [lab.launch(), lab.launch()]
    check("both take jobs", lambda: all(lab.scheduler.serving(node.name) for node in nodes))
    lab.wait_logged("active:", times=2)
    nodectl(lab, "hold", "ip-*", "--reason", "keep them for the demo")
    nodectl(lab, "status")
    return nodes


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
    nodectl(lab, "status")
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
    check("the group's desired capacity is 0", lambda: lab.aws.desired() == 0)
    lab.wait_logged("gone:", node)
    nodectl(lab, "status", "--all")


@click.command()
@click.option("--scheduler", type=click.Choice(list(SCHEDULERS)), default="sge", show_default=True)
def main(scheduler):
    """Run the real daemons on a real scheduler in namespaces. No AWS account is used."""
    if obstacle := network.obstacle():
        raise click.ClickException(obstacle)
    began = time.monotonic()
    with Lab(scheduler) as lab:
        lab.configure("pool:compute", idle_time="15s")
        first, second = nodes_join(lab)
        jobs = node_dies(lab, first)
        clean_up(lab, first, second, *jobs)
        node_retires(lab, second)
    click.echo(f"\nEverything came true, in {time.monotonic() - began:.0f} s. The lab is gone.")


if __name__ == "__main__":
    main(prog_name="scripts/demo")
