"""The daemon is killed at each step; after a restart the work is finished, and done only once."""

import signal

import pytest

from tests.lab.aws_layer import TERMINATE
from tests.lab.replies import error
from tests.lab.waiting import until

KILL = {"before": "kill -9 $PPID; exit", "after": '"$real" "$@"; kill -9 $PPID; exit'}


def crash_at(lab, step, moment):
    lab.configure("cluster", scheduler_bin=lab.shims.folder)
    lab.shims.once(lab.scheduler.steps[step], KILL[moment])
    assert lab.start_daemon().wait() != 0
    assert "stopped" not in lab.daemon.output


@pytest.mark.parametrize("moment", KILL)
@pytest.mark.parametrize("step", ["fence", "detach", "terminate", "purge"])
def test_a_retirement_is_finished(lab, step, moment):
    lab.configure("pool:compute", idle_time="1s")
    idle, busy = lab.running_nodes(2)
    job = lab.scheduler.submit(on=busy.name)

    def kill_daemon(_, proceed):
        del lab.aws.faults[TERMINATE]
        lab.daemon.process.send_signal(signal.SIGKILL)
        return proceed() if moment == "after" else error("InternalFailure", "never arrived", 500)

    if step == "terminate":
        lab.aws.faults[TERMINATE] = kill_daemon
        assert lab.start_daemon().wait() != 0
    else:
        crash_at(lab, step, moment)

    lab.start_daemon()

    lab.wait_logged("gone:", idle)
    assert lab.scheduler.forgot(idle.name)
    assert lab.aws.state(idle.id) == "terminated"
    assert lab.aws.desired() == 1
    assert lab.scheduler.running() == {job: {busy.name}}


@pytest.mark.parametrize("step", ["fence", "detach"])
def test_a_retirement_is_undone_if_the_node_is_held_meanwhile(lab, step):
    lab.configure("pool:compute", idle_time="1s")
    (node,) = lab.running_nodes(1)
    before = lab.scheduler.configuration()
    crash_at(lab, step, "after")
    lab.nodectl("hold", node.short)

    lab.start_daemon()

    lab.wait_logged("[held]", node)
    lab.wait_serving(node)
    assert lab.scheduler.configuration() == before
    assert not lab.aws.made(TERMINATE)


@pytest.mark.parametrize("moment", KILL)
@pytest.mark.parametrize("step", ["fence", "requeue", "delete", "purge"])
def test_a_reaping_is_finished_without_disturbing_the_new_run(lab, step, moment):
    scheduler, starts = lab.scheduler, lab.head.path("/opt/lab/home/starts")
    dead, survivor = lab.running_nodes(2)
    rerunnable = scheduler.submit("echo start >> starts; sleep 600", on=dead.name, rerun=True)
    once_only = scheduler.submit(on=dead.name, rerun=False)
    until(starts.exists, "the first run")
    lab.nodectl("reap-dead")
    lab.kill(dead)
    crash_at(lab, step, moment)
    if scheduler.eligible(rerunnable, dead.name):
        until(lambda: starts.read_text().count("start") == 2, "the second run")

    lab.start_daemon()

    lab.wait_logged("gone:", dead)
    until(lambda: starts.read_text().count("start") >= 2, "the second run")
    lab.wait_passes(2)
    assert scheduler.forgot(dead.name)
    assert scheduler.running() == {rerunnable: {survivor.name}}
    assert starts.read_text().count("start") == 2
    evicted = lab.json("why", dead.id)["nodes"][0]["evicted"]
    assert sorted((job["job"], job["fate"]) for job in evicted) == [
        (rerunnable, "requeued"),
        (once_only, "deleted"),
    ]
