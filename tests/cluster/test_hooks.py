"""Auto Scaling removes a node, and a lifecycle hook gives nodectl time to drain it."""

import signal

from tests.lab.aws_layer import TERMINATE
from tests.lab.site import UNTIL_TOLD
from tests.lab.waiting import until

HEARTBEAT = "RecordLifecycleActionHeartbeat"
COMPLETE = "CompleteLifecycleAction"


def wait_heartbeats(lab, count):
    target = len(lab.aws.made(HEARTBEAT)) + count
    until(lambda: len(lab.aws.made(HEARTBEAT)) >= target, f"{count} heartbeats")


def test_a_busy_nodes_hook_is_kept_alive_through_restarts_and_outages_until_its_job_ends(lab):
    scheduler, seen = lab.scheduler, []
    lab.aws.hooks.define("drain", timeout=12)
    (node,) = lab.running_nodes(1)
    scheduler.submit(f"{UNTIL_TOLD}; touch finished", on=node.name)
    lab.start_daemon()
    lab.wait_logged("[adopted]")

    def record_host_state(_, proceed):
        seen.append((scheduler.jobs_on(node.name), scheduler.detached(node.name)))
        return proceed()

    lab.aws.faults[COMPLETE] = record_host_state
    lab.aws.scale_in(node.id)
    until(lambda: scheduler.fenced(node.name), "the fence")
    wait_heartbeats(lab, 1)
    lab.daemon.stop(signal.SIGKILL)
    lab.start_daemon()
    wait_heartbeats(lab, 1)
    scheduler.signal_master(signal.SIGSTOP)
    wait_heartbeats(lab, 3)  # which takes longer than the hook's timeout
    scheduler.signal_master(signal.SIGCONT)
    assert not seen

    lab.head.write("/opt/lab/home/told", "")

    lab.wait_forgotten(node)
    assert lab.head.path("/opt/lab/home/finished").exists()
    assert lab.aws.hooks.outcomes == {(node.id, "drain"): "completed"}
    assert seen[0] == (set(), True)
    assert not lab.aws.made(TERMINATE)


def test_with_no_message_only_nodectls_hook_is_completed_for_empty_dead_and_overdue_nodes(lab):
    scheduler, hooks = lab.scheduler, lab.aws.hooks
    lab.configure("pool:compute", hook_limit="3s")
    hooks.define("drain", timeout=3600)
    hooks.define("ship-logs", timeout=3600, target="arn:aws:sqs:us-west-2:123456789012:other")
    hooks.define("join", timeout=3600, transition="autoscaling:EC2_INSTANCE_LAUNCHING")
    *leaving, survivor = empty, dead, overdue, _ = lab.running_nodes(4)
    jobs = [scheduler.submit(on=node.name, rerun=True) for node in (dead, overdue)]
    lab.nodectl("reap-dead")
    for node in leaving:
        lab.aws.scale_in(node.id, notify=False)
    lab.aws.stop(dead.id)

    lab.start_watcher(overdue.address)
    lab.start_daemon()

    expected = {(node.id, "drain"): "completed" for node in leaving}
    until(lambda: hooks.outcomes == expected, "the completions")
    until(
        lambda: scheduler.running() == {job: {survivor.name} for job in jobs}, "both jobs to move"
    )
    assert scheduler.detached(empty.name)
    calls = lab.aws.made(HEARTBEAT) + lab.aws.made(COMPLETE)
    assert {call.parameters["LifecycleHookName"] for call in calls} == {"drain"}


def test_the_hook_triggered_by_nodectls_termination_is_completed_with_the_daemon_down(lab):
    lab.aws.hooks.define("drain", timeout=3600, target=None)
    (node,) = lab.running_nodes(1)

    lab.nodectl("drain", node.id, "--terminate", "--wait")

    assert lab.aws.hooks.outcomes == {(node.id, "drain"): "completed"}
    assert (len(lab.aws.made(TERMINATE)), lab.aws.desired()) == (1, 0)
    assert lab.scheduler.forgot(node.name)
