"""A site's command runs on each node, over SSH, before the node is terminated."""

from tests.lab.aws_layer import TERMINATE
from tests.lab.waiting import until
from tests.marks import any_scheduler

SAVE_LOGS = "sh /run/behaviour; sleep 2; hostname -s >> saved # a login that its watcher sees"


@any_scheduler
def test_the_command_runs_first_and_a_hang_or_failure_delays_no_other_node(lab):
    lab.use_ssh()
    lab.configure("pool:compute", before_terminate=SAVE_LOGS, before_terminate_timeout="1h")
    lab.aws.create_group("demo-careful", "demo")
    careful = {"before_terminate": "printf 'disk \\033[2Jfull'; exit 3", "idle_time": "1s"}
    lab.configure("pool:careful", group="demo-careful", before_terminate_failure="keep", **careful)
    lab.configure("pool:compute", idle_time="2s")
    hung, (kept,) = lab.running_nodes(1)[0], lab.running_nodes(1, group="demo-careful")
    lab.machine(hung).write("/run/behaviour", "touch hanging; sleep 600")
    lab.start_daemon()
    until(lab.head.path("/opt/lab/home/hanging").exists, "the first command to hang")

    good = lab.launch()

    lab.wait_logged("gone:", good)
    assert lab.head.path("/opt/lab/home/saved").read_text() == f"{good.short}\n"
    assert "reprieved" not in lab.daemon.output
    assert [call.parameters["InstanceId"] for call in lab.aws.made(TERMINATE)] == [good.id]
    explanation = lab.nodectl("why", kept.id).stdout
    assert (
        "kept, because before_terminate failed: the command exited 3: disk ?[2Jfull" in explanation
    )

    lab.nodectl("drain", kept.id, "--terminate", "--force", "--wait")
    assert lab.aws.state(kept.id) == "terminated"


@any_scheduler
def test_by_default_a_node_is_terminated_when_the_command_runs_out_of_time(lab):
    lab.use_ssh()
    lab.configure("pool:compute", before_terminate="yes", before_terminate_timeout="3s")
    (node,) = lab.running_nodes(1)

    lab.nodectl("drain", node.id, "--terminate", "--wait")

    (task,) = lab.json("why", node.id)["nodes"][0]["visits"]
    assert task["detail"].startswith("timed out after 3s")
    assert len(task["output"]) <= 8192
    assert lab.aws.state(node.id) == "terminated"
