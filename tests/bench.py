"""Measures the speed goals. Each figure is taken from outside the product, in a lab of its own."""

import os
import platform
import random
import statistics
import time
from functools import partial

import click

from schedulers.backlog import Need, Resources
from schedulers.values import Job
from tests.lab import network
from tests.lab.aws_layer import TERMINATE
from tests.lab.cluster import SCHEDULERS, Lab
from tests.lab.events import spot_warning, state_change
from tests.lab.waiting import until
from tests.unit.scene import NOW, Scene

POLL = 0.02
IDLE_SECONDS = 3
RECONCILE_SECONDS = 10
# For each scheduler: dead hosts, how many of them have jobs, and the goal in commands.
MASS_DEATH = {"sge": (200, 20, 25), "slurm": (1000, 20, 15)}
# Slurm's fence is read back only once a crash could no longer lose it.
CONFIRM_SECONDS = {"sge": 0, "slurm": 6}


def start_daemon(lab):
    """With an interval so long that only messages and deadlines can explain what follows."""
    lab.configure("cluster", reconcile_interval="10m")
    lab.start_daemon()
    lab.wait_passes(0)


def event_to_clean(lab, runs):
    """From sending a busy node's termination event until the scheduler has no trace of it."""
    lab.events = False
    nodes = lab.running_nodes(runs)
    for node in nodes:
        for rerun in (True, False):
            lab.scheduler.submit(on=node.name, rerun=rerun)
    start_daemon(lab)
    lab.wait_logged("[adopted]", times=runs)
    for node in nodes:
        lab.kill(node)
        began = time.monotonic()
        lab.aws.send(state_change(node.id, "terminated"))
        until(lambda node=node: lab.scheduler.forgot(node.name), "the clean-up", poll=POLL)
        yield time.monotonic() - began


def idle_to_terminate(lab, runs):
    """From the idle limit, counted from the job's last instruction, until AWS is called."""
    lab.configure("pool:compute", idle_time=f"{IDLE_SECONDS}s")
    start_daemon(lab)
    for run in range(runs):
        script = f"sleep 2; touch end{run}"
        lab.scheduler.submit(script)
        lab.launch()
        until(lab.head.path(f"/opt/lab/home/end{run}").exists, "the job to end", poll=POLL)
        limit = time.monotonic() + IDLE_SECONDS
        until(lambda run=run: len(lab.aws.made(TERMINATE)) > run, "the call", poll=POLL)
        yield lab.aws.made(TERMINATE)[run].at - limit
        lab.wait_logged("gone:", times=run + 1)


def requeue_to_running(lab, runs):
    """From a job leaving its dead node until it runs elsewhere."""
    *nodes, _ = lab.running_nodes(runs + 1)
    start_daemon(lab)
    lab.wait_logged("[adopted]", times=runs + 1)
    for node in nodes:
        job = lab.scheduler.submit(on=node.name)
        lab.kill(node)
        until(lambda n=node: not lab.scheduler.jobs_on(n.name), "the requeue", poll=POLL)
        began = time.monotonic()
        until(lambda job=job: job in lab.scheduler.running(), "the new run", poll=POLL)
        yield time.monotonic() - began
        lab.scheduler.cancel(job)
        until(lambda: not lab.scheduler.jobs(), "the job to end")


def watcher_to_schedulable(lab, runs):
    """From starting nodewatcher, with no word from AWS, until the host can take a job."""
    lab.events = False
    start_daemon(lab)
    for _ in range(runs):
        node = lab.launch("bare")
        began = time.monotonic()
        lab.start_watcher(node.address)
        until(lambda node=node: lab.scheduler.serving(node.name), "service", poll=POLL)
        yield time.monotonic() - began
        lab.wait_logged("active:", node)


def spot_to_fence(lab, runs, by_watcher):
    """From a busy node's Spot warning appearing until the scheduler shows the node fenced."""
    lab.events = False
    start_daemon(lab)
    for run in range(runs):
        node = lab.launch()
        lab.wait_serving(node)
        lab.scheduler.submit(on=node.name)
        lab.wait_logged("active:", node)
        time.sleep(2 + 2 * run / runs)  # let the passes die down, and vary the watcher's phase
        began = time.monotonic()
        if by_watcher:
            lab.metadata[node.id].warn_of_spot(120)
        else:
            lab.aws.send(spot_warning(node.id))
        until(lambda node=node: lab.scheduler.fenced(node.name), "the fence", poll=POLL)
        yield time.monotonic() - began


def submission_to_request(lab, runs):
    """From submitting a job until the group is asked for a node, with the default interval."""
    lab.events, lab.boot = False, None
    lab.configure("cluster", reconcile_interval=f"{RECONCILE_SECONDS}s")
    lab.configure("pool:compute", scale_up="yes")
    lab.start_daemon()
    for run in range(runs):
        lab.wait_passes(1)
        time.sleep(0.5)  # just too late for that pass, which is the worst case
        began = time.monotonic()
        job = lab.scheduler.ask(slots=4)
        until(lambda run=run: lab.aws.made("SetDesiredCapacity")[run:], "the call", poll=POLL)
        yield lab.aws.made("SetDesiredCapacity")[run].at - began
        lab.scheduler.cancel(job)
        lab.kill(*lab.nodes())


def ssh_joins(lab, _runs):
    """From the first pass that sees 50 new instances, one of which hangs, until 49 take jobs."""
    lab.events = False
    lab.use_ssh()
    lab.join_by_ssh(first="if [ -e /run/hang ]; then sleep 600; fi")
    hung, *others = [lab.launch("bare") for _ in range(50)]
    lab.machine(hung).write("/run/hang", "")
    start_daemon(lab)
    began = lab.aws.made("DescribeAutoScalingGroups")[0].at
    lab.wait_serving(*reversed(others))
    yield time.monotonic() - began
    if not lab.machine(hung).processes("sleep"):
        raise click.ClickException("the one that should have hung did not")


def deciding(runs):
    """One call of the pure rules: 4,000 busy and 1,000 idle nodes, and 500 kinds of job."""
    scene, choose = Scene(), random.Random(0)
    scene.group["maximum"] = 20_000
    for n in range(5000):
        scene.add(n, tallied=True).host(n, jobs=(Job(str(n), "bob", NOW),) * (n < 4000))
    kinds = [
        Need(Resources(choose.randint(1, 4), choose.randint(1, 8000)), nodes, min_nodes=nodes)
        for nodes in choose.choices([1, 1, 1, 2, 8], k=500)
    ]
    scene.wait(*choose.choices(kinds, k=50_000), rooms={n: n % 4 for n in range(4000)})
    for _ in range(runs):
        began = time.monotonic()
        plan = scene.plan()
        yield time.monotonic() - began
        if plan.pools[0].desired != 20_000:
            raise click.ClickException("the rules did not ask for nodes")


def mass_death(lab, hosts, busy):
    """Commands and seconds for one `reap-dead`. Half of the jobs are rerunnable."""
    lab.events = False
    lab.configure("cluster", scheduler_bin=lab.shims.folder)
    working = lab.running_nodes(busy)
    for number, node in enumerate(working):
        lab.scheduler.submit(on=node.name, rerun=number % 2 == 0)
    others = lab.registered_nodes(hosts - busy)
    lab.nodectl("reap-dead")
    lab.kill(*working, *others)
    lab.shims.forget_calls()
    began = time.monotonic()
    lab.nodectl("reap-dead")
    seconds = time.monotonic() - began
    if lab.scheduler.hosts() or len(lab.scheduler.jobs()) != busy // 2:
        raise click.ClickException("the dead hosts were not cleared as they should be")
    return len(lab.shims.calls()), seconds


def report(name, figure, goal, met):
    click.echo(f"{name:<44} {figure:<34} goal {goal:<8} {'met' if met else 'MISSED'}")
    return met


@click.command()
@click.option("--scheduler", type=click.Choice(list(SCHEDULERS)), default="sge", show_default=True)
@click.option("--runs", type=click.IntRange(1, 20), default=5, show_default=True)
@click.option("--only", default="", metavar="WORD", help="Only measures with this in their name.")
def main(scheduler, runs, only):
    """Measure nodectl on a real scheduler. Exits 1 if the worst run misses a goal."""
    if obstacle := network.obstacle():
        raise click.ClickException(obstacle)
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    click.echo(f"{scheduler}; {machine}; {runs} runs")
    met = []
    for name, measure, goal in [
        ("Termination event to clean", event_to_clean, 3),
        ("Idle limit to terminate call", idle_to_terminate, 3 + CONFIRM_SECONDS[scheduler]),
        ("Requeue to running elsewhere", requeue_to_running, 5),
        ("Watcher start to schedulable", watcher_to_schedulable, 4),
        ("Spot warning in the metadata to fenced", partial(spot_to_fence, by_watcher=True), 5),
        ("Spot warning by SQS to fenced", partial(spot_to_fence, by_watcher=False), 2),
        ("Submission to capacity request", submission_to_request, RECONCILE_SECONDS + 2),
        ("49 SSH joins beside a hung one", ssh_joins, 15),
        ("Deciding for 5,000 nodes and 50,000 jobs", lambda _, runs: deciding(runs), 1),
    ]:
        if only.lower() in name.lower():
            with Lab(scheduler) as lab:
                seconds = list(measure(lab, runs))
            figure = f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"
            met.append(report(name, figure, f"{goal} s", max(seconds) <= goal))
    hosts, busy, goal = MASS_DEATH[scheduler]
    if only.lower() in (name := f"{hosts} dead hosts, {busy} with jobs"):
        with Lab(scheduler) as lab:
            commands, seconds = mass_death(lab, hosts, busy)
        figure = f"{commands} commands, {seconds:.1f} s"
        met.append(report(name, figure, str(goal), commands <= goal))
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main(prog_name="scripts/bench")
