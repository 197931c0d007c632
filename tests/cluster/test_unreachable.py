"""The scheduler cannot reach a node that EC2 says is running."""

import signal

import pytest

from tests.lab import events
from tests.lab.aws_layer import TERMINATE
from tests.lab.replies import autoscaling_reply
from tests.lab.waiting import until


def cut_off(lab, *nodes):
    for node in nodes:
        lab.machine(node).set_link("down")
    for node in nodes:
        lab.scheduler.wait_unreachable(node.name)


def restart_daemon(lab, **settings):
    lab.daemon.stop()
    lab.configure("cluster", **settings)
    lab.start_daemon()


def wait_for_baseline_ssh_probe(lab, *nodes):
    def probed(node):
        return [task["result"] for task in lab.json("why", node.id)["nodes"][0]["visits"]] == [
            "done"
        ]

    until(lambda: all(map(probed, nodes)), "the first probes", poll=1)


def test_a_node_that_is_cut_off_loses_its_job_only_once_ec2_confirms_the_end(lab):
    scheduler = lab.scheduler
    lab.use_ssh()
    lab.configure("cluster", dead_after="8s")
    lost, survivor = lab.running_nodes(2)
    job = scheduler.submit(on=lost.name, rerun=True)
    lab.start_daemon()
    wait_for_baseline_ssh_probe(lab, lost)

    def shut_down_slowly(*_):
        lab.aws.shown_state[lost.id] = "shutting-down"
        return autoscaling_reply(TERMINATE, {})

    lab.aws.faults[TERMINATE] = shut_down_slowly
    cut_off(lab, lost)
    lab.wait_logged("[awaiting_end]", lost)
    lab.wait_passes()
    assert lab.machine(lost).processes("sleep")
    assert scheduler.running() == {job: {lost.name}}
    assert not lab.machine(survivor).processes("sleep")

    lab.aws.shown_state.clear()
    lab.kill(lost)

    until(lambda: scheduler.running().get(job) == {survivor.name}, "the job to move")
    lab.wait_forgotten(lost)
    assert "unreachable" in lab.json("history", "--jobs")["jobs"][0]["cause"]


def test_dead_nodes_at_min_size_are_replaced_once_heartbeats_stop_or_ec2_checks_fail(lab):
    scheduler = lab.scheduler
    lab.configure("cluster", dead_after="8s")
    lab.configure("node", heartbeat="1s")
    lab.start_daemon()
    watched, (impaired,) = lab.launch(), lab.running_nodes(1)
    lab.wait_serving(watched)
    lab.aws.groups["demo-compute"].min_size = 2
    jobs = {scheduler.submit(on=node.name, rerun=True) for node in (watched, impaired)}

    lab.aws.impaired.add(impaired.id)
    cut_off(lab, watched, impaired)

    lab.wait_logged("[job_requeued]", times=2)
    assert {lab.aws.state(node.id) for node in (watched, impaired)} == {"terminated"}
    until(lambda: scheduler.running().keys() == jobs, "the jobs to run on the replacements")
    assert lab.aws.desired() == 2


def test_when_half_the_fleet_is_cut_off_there_is_one_alert_and_nothing_is_terminated(lab):
    scheduler = lab.scheduler
    lab.use_ssh()
    lab.use_topic()
    nodes = lab.running_nodes(6)
    half = nodes[:3]
    job = scheduler.submit(on=half[0].name)
    lab.start_daemon()
    wait_for_baseline_ssh_probe(lab, *half)

    cut_off(lab, *half)
    # The nodes become unreachable a few seconds apart, so dead_after is shortened only now.
    restart_daemon(lab, dead_after="1s")
    until(lab.alerts, "the alert")
    lab.wait_passes()
    assert [alert["reason_code"] for alert in lab.json("status")["alerts"]] == ["mass_failure"]
    assert "cannot reach 3 running nodes" in lab.nodectl("health", expect=1).stderr
    assert "cannot reach 3 running nodes" in lab.nodectl("status").stdout

    restart_daemon(lab, dead_after="10m")
    lab.wait_passes()
    assert lab.alerts("all_clear") == []
    for node in half:
        lab.machine(node).set_link("up")
    until(lambda: scheduler.call_hosts() or lab.alerts("all_clear"), "the all-clear", poll=2)
    lab.wait_serving(*nodes)
    assert lab.alerts() == lab.alerts("all_clear") == ["mass_failure"]
    assert not lab.aws.made(TERMINATE)
    assert scheduler.running() == {job: {half[0].name}}


def test_a_node_whose_daemon_crashed_under_a_job_is_fenced_and_reported_and_later_returns(lab):
    scheduler = lab.scheduler
    lab.use_topic()
    lab.configure("cluster", dead_after="3s")
    (node,) = lab.running_nodes(1)
    job = scheduler.submit(on=node.name)
    until(lambda: lab.machine(node).processes("sleep"), "the job's process")
    lab.start_daemon()

    for daemon in lab.machine(node).processes(scheduler.daemon):
        daemon.kill()
    scheduler.wait_unreachable(node.name)

    assert until(lab.alerts, "the alert") == ["silent_spared"]
    assert scheduler.fenced(node.name)
    assert lab.machine(node).processes("sleep")
    assert lab.status()[node.name]["jobs"] == [job]

    lab.machine(node).shell(scheduler.start_command)

    lab.wait_serving(node)
    assert until(lambda: lab.alerts("all_clear"), "the all-clear") == lab.alerts()
    assert not lab.aws.made(TERMINATE)
    assert lab.json("history", "--jobs")["jobs"] == []


@pytest.mark.waits_long
def test_a_node_that_reboots_returns_and_one_that_is_stopped_and_started_joins_afresh(lab):
    scheduler = lab.scheduler
    lab.start_daemon()
    rebooted, stopped = lab.launch(), lab.launch()
    lab.wait_logged("active:", times=2)
    job = scheduler.submit(
        "echo >> starts; sleep 4; touch aged; sleep 600", on=rebooted.name, rerun=True
    )
    lab.aws.stop(stopped.id)
    lab.wait_forgotten(stopped)
    until(lab.head.path("/opt/lab/home/aged").exists, "the job to be clearly older than the boot")

    lab.reboot(rebooted)
    lab.aws.start(stopped.id)

    lab.wait_logged("[rebooted]", rebooted)
    lab.wait_serving(rebooted, stopped)
    starts = lab.head.path("/opt/lab/home/starts")
    # Slurm requeues this job by itself, and so keeps it back for two minutes.
    until(lambda: starts.read_text() == "\n\n", f"job {job} to start again", timeout=200)
    nodes = [(row["instance_id"], row["state"]) for row in lab.json("status", "--all")["nodes"]]
    assert nodes == [(rebooted.id, "active"), (stopped.id, "gone"), (stopped.id, "active")]
    assert not lab.aws.made(TERMINATE)


def test_when_the_head_returns_after_an_hour_stale_messages_drain_nothing(lab):
    scheduler = lab.scheduler
    lab.configure("pool:compute", idle_time="30m")
    lab.start_daemon()
    nodes = busy, quiet = lab.launch(), lab.launch()
    lab.wait_logged("active:", times=2)
    job = scheduler.submit(on=busy.name)
    until(lambda: lab.status()[quiet.name]["reason_code"] == "idle", "idleness")
    lab.daemon.stop(signal.SIGKILL)
    lab.aws.send(events.spot_warning(busy.id))
    for node in nodes:
        lab.watchers[node.address].process.suspend()
    lab.pass_time(3600)

    with scheduler.restarted_master([lab.machine(node) for node in nodes]):
        lab.start_daemon()
        until(lambda: lab.aws.unacknowledged() == 0, "the old messages to be taken")
        lab.wait_passes()

    lab.wait_serving(*nodes)
    lab.wait_passes()
    assert "draining" not in lab.daemon.output
    assert scheduler.running() == {job: {busy.name}}
