import time

from tests.lab.aws_layer import TERMINATE
from tests.lab.events import group_event, state_change
from tests.lab.waiting import until
from tests.marks import any_scheduler


def test_a_new_instance_joins_runs_a_job_and_is_protected_from_scale_in(lab):
    lab.start_daemon()
    node = lab.launch()
    lab.wait_serving(node)

    job = lab.scheduler.submit(on=node.name)

    until(
        lambda: lab.aws.group_of(node.id).instance_states[0].protected_from_scale_in, "protection"
    )
    row = lab.status()[node.name]
    assert (row["instance_id"], row["state"], row["jobs"]) == (node.id, "active", [job])
    assert lab.watchers[node.address].stop() == 0
    assert lab.daemon.stop() == 0


@any_scheduler
def test_a_message_wakes_a_pass_long_before_the_interval(lab):
    lab.configure("cluster", reconcile_interval="1h")
    (node,) = lab.running_nodes(1)
    lab.start_daemon()
    lab.wait_logged("[adopted]")
    until(lambda: lab.aws.unacknowledged() == 0, "the launch events to be taken")

    lab.kill(node)

    lab.wait_forgotten(node)


def test_a_running_cluster_is_adopted_undisturbed_just_after_a_master_restart(lab):
    lab.configure("pool:compute", idle_time="1s", boot_timeout="1s")
    lab.configure("cluster", dead_after="1s", managed_hosts="*")
    nodes = [lab.launch("bare", name="node017.hpc.example"), lab.launch("bare")]
    lab.enlist(*nodes)
    jobs = {lab.scheduler.submit(on=node.name): {node.name} for node in nodes}
    before = lab.scheduler.configuration()
    with lab.scheduler.restarted_master(map(lab.machine, nodes)):
        rows = lab.status()
        assert {name: row["instance_id"] for name, row in rows.items()} == {
            n.name: n.id for n in nodes
        }
        lab.start_daemon()
        lab.wait_logged("[adopted]", times=2)
        lab.wait_passes()

    lab.wait_serving(*nodes)
    assert lab.scheduler.running() == jobs
    assert lab.scheduler.configuration() == before
    assert not lab.aws.made(TERMINATE)


def test_observing_logs_its_intentions_and_changes_nothing(lab):
    lab.configure("pool:compute", idle_time="1s")
    idle, stopped = lab.running_nodes(2)
    job = lab.scheduler.submit(on=stopped.name)
    lab.aws.stop(stopped.id)
    before = lab.scheduler.configuration(), lab.aws.unacknowledged()

    lab.start_daemon("--observe")
    lab.wait_logged("would fence it, and terminate it")
    lab.wait_logged(f"would reap it, clearing job {job}")

    assert lab.daemon.stop() == 0
    assert (lab.scheduler.configuration(), lab.aws.unacknowledged()) == before
    assert lab.scheduler.serving(idle.name)
    assert all(call.action.startswith("Describe") for call in lab.aws.calls)
    assert not lab.head.path("/opt/lab/ledger").exists()


@any_scheduler
def test_a_second_daemon_refuses_to_start(lab):
    first = lab.start_daemon()
    lab.wait_passes(1)

    assert lab.start_daemon().wait() == 1
    assert "another sqswatcher is running" in lab.daemon.output
    assert first.running


def test_a_node_that_never_comes_up_is_terminated_at_the_boot_deadline(lab):
    lab.configure("pool:compute", boot_timeout="2s")
    older_than_ledger = lab.launch("bare")
    launched = time.time()
    until(
        lambda: time.time() > launched + 1, "the next second, since launch times have no fraction"
    )
    lab.start_daemon()
    lab.wait_logged("[boot_overdue]", older_than_ledger)

    broken = lab.launch("bare")

    until(lambda: lab.aws.state(broken.id) == "terminated", "termination")
    lab.wait_forgotten(broken)
    assert lab.aws.state(older_than_ledger.id) == "running"


@any_scheduler
def test_ready_and_terminated_in_any_order_never_bring_a_dead_host_back(lab):
    lab.events = False
    lab.start_daemon()
    node = lab.launch()
    lab.wait_logged("active:", node)
    ready = lab.aws.made("SendMessage")[0].parameters["MessageBody"]
    legacy = {"Event": "parallelcluster:COMPUTE_READY", "EC2InstanceId": node.id, "Slots": "4"}
    launch_events = [
        ready,
        legacy,
        group_event(node.id, "LAUNCH"),
        state_change(node.id, "running"),
    ]
    terminate_events = [group_event(node.id, "TERMINATE"), state_change(node.id, "terminated")]
    # An event that EC2 does not confirm changes nothing.
    for message in terminate_events:
        lab.aws.send(message)
    lab.wait_passes()
    assert lab.scheduler.serving(node.name)
    lab.kill(node)
    lab.wait_logged("gone:", node)

    for messages in (
        launch_events + terminate_events,
        terminate_events + launch_events,
        launch_events + launch_events,
    ):
        lab.daemon.stop()
        for message in messages:
            lab.aws.send(message)
        lab.start_daemon()
        until(lambda: lab.aws.unacknowledged() == 0, "the messages to be taken")
        lab.wait_passes(1)
        assert lab.scheduler.forgot(node.name)
    assert lab.status() == {}


@any_scheduler
def test_junk_and_foreign_events_do_not_hold_up_a_good_message(lab):
    lab.configure("cluster", reconcile_interval="1h")
    lab.events = False
    (node,) = lab.running_nodes(1)
    lab.start_daemon()
    lab.wait_logged("[adopted]")
    junk = ["not json", "[]", {"Event": "who:KNOWS"}, {"nodectl": 1}, "x" * 100_000]
    foreign = [state_change(f"i-{n:017x}", "terminated") for n in range(50)]
    foreign += [group_event(f"i-{n:017x}", "TERMINATE", "prod2-compute") for n in range(50)]
    for message in junk + foreign:
        lab.aws.send(message)
    lab.kill(node)

    lab.aws.send(group_event(node.id, "TERMINATE"))

    lab.wait_forgotten(node)
    until(lambda: lab.aws.unacknowledged() == 0, "every message to be acknowledged")
    listed = lab.json("messages")
    assert sorted(message["body"] for message in listed["messages"])[-2] == '{"Event": "who:KNOWS"}'
    assert len(listed["messages"]) == len(junk)
    assert listed["counts"]["foreign"] >= len(foreign)
