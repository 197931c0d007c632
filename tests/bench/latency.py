"""How soon the daemons act, in seconds. Each time is measured from outside, in a lab."""

import time

import click

from tests.lab.aws_layer import TERMINATE
from tests.lab.events import spot_warning, state_change
from tests.lab.waiting import until

POLL = 0.02
IDLE_SECONDS = 3
RECONCILE_SECONDS = 10


def start_daemon(lab):
    """Start it with a long interval, so that only messages and deadlines start a pass."""
    lab.configure("cluster", reconcile_interval="10m")
    lab.start_daemon()
    lab.wait_passes(0)


def event_to_clean(lab, runs):
    """From sending a busy node's termination event until its host has left the scheduler."""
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
        job = lab.scheduler.submit(on=node.name, rerun=True)
        lab.kill(node)
        until(lambda n=node: not lab.scheduler.jobs_on(n.name), "the requeue", poll=POLL)
        began = time.monotonic()
        until(lambda job=job: job in lab.scheduler.running(), "the new run", poll=POLL)
        yield time.monotonic() - began
        lab.scheduler.cancel(job)
        until(lambda: not lab.scheduler.jobs(), "the job to end")


def watcher_to_schedulable(lab, runs):
    """From starting nodewatcher, with no event from AWS, until the host can take a job."""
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
        time.sleep(2 + 2 * run / runs)  # let the passes finish, and vary the watcher's phase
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
        lab.aws.end(*lab.aws.members())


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
        raise click.ClickException("the node whose join_command should have hung did not hang")
