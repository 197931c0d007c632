"""An unused instance or a job that gets no node raises an alert, whatever the cause."""

import pytest

from tests.lab.aws_layer import TERMINATE
from tests.lab.waiting import until


def alert(lab, code):
    """Wait until the alert is active, and return its subject and text."""

    def active():
        return [each for each in lab.json("status")["alerts"] if each["reason_code"] == code]

    until(lambda: f"ALERT {code}" in lab.daemon.output, f"the alert {code}", 120)
    found = until(active, f"status to show {code}", poll=1)[0]
    return f"{found['subject']}: {found['reason']}"


def restart(lab):
    lab.daemon.stop()
    lab.start_daemon()
    lab.wait_logged("managing cluster")


def test_a_node_that_runs_no_job_is_reported_with_its_cost_until_the_command_is_run(lab):
    lab.use_topic()
    lab.configure("cluster", alert_after="2s")
    lab.configure("pool:compute", idle_time="1s", price="360")
    forgotten, for_a_while, busy = lab.running_nodes(3)
    lab.scheduler.submit(on=busy.name)
    lab.nodectl("hold", forgotten.id, "--reason", "debugging")
    lab.nodectl("hold", for_a_while.id, "--for", "1d")
    lab.start_daemon()

    text = alert(lab, "unused_node")

    assert text.startswith(f"{forgotten.name}: it has run no job for ")
    assert ", which has cost about " in text
    assert "debugging" in text
    lab.nodectl("health")
    assert forgotten.name in lab.nodectl("health", "--strict", expect=1).stderr
    lab.nodectl(*text.rpartition("run: nodectl ")[2].split())
    assert (
        until(lambda: lab.alerts("all_clear"), "the all-clear") == lab.alerts() == ["unused_node"]
    )
    until(lambda: not lab.json("status")["alerts"], "status to show none")
    lab.nodectl("health", "--strict")


def test_a_job_that_gets_no_node_is_reported_and_one_that_is_held_is_not(growing):
    lab = growing
    lab.configure("cluster", alert_after="2s")
    lab.aws.groups["demo-compute"].max_size = 0
    lab.scheduler.ask(held=True)
    job = lab.scheduler.submit()
    lab.start_daemon()

    text = alert(lab, "job_waiting")

    assert f"job {job} of labuser has waited" in text
    assert "for a node: pool compute: its group's MaxSize of 0" in text
    assert "--auto-scaling-group-name demo-compute --max-size" in text
    lab.aws.groups["demo-compute"].max_size = 1
    lab.scheduler.wait_running(job)
    lab.wait_logged("ALL CLEAR job_waiting")


def test_a_forgotten_pause_raises_both_alerts(sge):
    sge.configure("cluster", alert_after="1s")
    sge.configure("pool:compute", idle_time="1s", scale_up="yes")
    sge.running_nodes(1)
    sge.scheduler.ask(nodes=2)
    sge.nodectl("pause")

    sge.start_daemon()

    for code in ("unused_node", "job_waiting"):
        assert alert(sge, code).endswith("Run: nodectl resume")


def test_a_job_whose_epilog_hangs_is_completing_and_is_reported(slurm):
    scheduler = slurm.scheduler
    slurm.configure("cluster", dead_after="2s")
    slurm.head.write("/opt/lab/epilog", "#!/bin/sh\n[ ! -e /run/hang ] || /bin/sleep 600\n", 0o755)
    scheduler.append_to_conf("Epilog=/opt/lab/epilog")
    (node,) = slurm.running_nodes(1)
    slurm.machine(node).write("/run/hang", "")
    job = scheduler.submit(on=node.name)
    slurm.start_daemon()

    scheduler.cancel(job)

    assert f"job {job} has been completing for" in alert(slurm, "job_completing")
    assert [row["state"] for row in slurm.json("jobs")["jobs"]] == ["completing"]
    assert not slurm.aws.made(TERMINATE)


def test_slurms_idle_stepd_is_no_job_and_one_that_slurm_does_not_list_is_reported(slurm):
    slurm.configure("cluster", dead_after="3s")
    slurm.configure("pool:compute", idle_time="1s")
    cgroup_v2, leftover = nodes = slurm.running_nodes(2)
    slurm.machine(cgroup_v2).impersonate("slurmstepd", "/usr/sbin/slurmstepd infinity")
    slurm.machine(leftover).impersonate("slurmstepd", "slurmstepd: [7.batch]")
    for node in nodes:
        slurm.start_watcher(node.address)
        until(lambda node=node: "is ready" in slurm.watchers[node.address].output, "the watcher")

    slurm.start_daemon()

    slurm.wait_forgotten(cgroup_v2)
    assert alert(slurm, "watcher_disagrees").startswith(leftover.name)
    assert slurm.aws.state(leftover.id) == "running"


def test_a_renamed_pool_keeps_its_suspension_and_a_removed_one_is_reported(sge):
    aws = sge.aws
    aws.create_group("demo-old", "demo")
    sge.configure("pool:old", group="demo-old", boot_timeout="1s", breaker_failures="1")
    (kept,) = sge.running_nodes(1, group="demo-old")
    sge.start_daemon()
    sge.wait_logged("active:", kept)
    until(lambda: aws.group_of(kept.id).instance_states[0].protected_from_scale_in, "protection")
    sge.launch("bare", group="demo-old")
    until(lambda: aws.groups["demo-old"].suspended_processes, "the breaker")

    sge.drop_section("pool:old")
    restart(sge)

    text = alert(sge, "pool_removed")
    assert "resume-processes --auto-scaling-group-name demo-old" in text
    assert f"--no-protected-from-scale-in --instance-ids {kept.id}" in text

    sge.configure("pool:new", group="demo-old")
    restart(sge)
    sge.wait_logged("ALL CLEAR pool_removed")
    sge.nodectl("resume")
    until(
        lambda: not aws.groups["demo-old"].suspended_processes, "nodectl's suspension to be lifted"
    )


def test_jobs_on_an_instance_that_was_detached_and_has_since_ended_are_reported(sge):
    sge.configure("cluster", dead_after="2s")
    (node,) = sge.running_nodes(1)
    job = sge.scheduler.submit(on=node.name)
    sge.start_daemon()
    sge.wait_logged("[adopted]")
    sge.aws.autoscaling.detach_instances(
        InstanceIds=[node.id],
        AutoScalingGroupName="demo-compute",
        ShouldDecrementDesiredCapacity=True,
    )
    sge.wait_logged("[released]", node)

    sge.kill(node)
    sge.scheduler.wait_unreachable(node.name)

    text = alert(sge, "unreachable_with_jobs")
    assert f"unreachable with job {job}" in text
    sge.nodectl(*text.rpartition("run: nodectl ")[2].split())
    assert sge.scheduler.forgot(node.name)


@pytest.mark.waits_long
def test_slow_passes_still_retire_nodes_and_are_reported(sge):
    sge.configure("cluster", scheduler_bin=sge.shims.folder)
    sge.configure("pool:compute", idle_time="5s")
    (node,) = sge.running_nodes(1)
    sge.shims.on("qhost*", "sleep 13")  # longer than the longest gap that counts as observed

    sge.start_daemon()

    until(lambda: sge.aws.state(node.id) == "terminated", "the node to retire", 240)
    assert "ALERT slow_pass: a pass takes" in sge.daemon.output


def test_a_bug_in_one_nodes_rule_is_reported_for_it_and_stops_no_other(sge):
    sge.configure("pool:compute", idle_time="1s")
    unlucky, other = sge.running_nodes(2)
    bug = (
        "from sqswatcher.rules.lifecycle import idle\n"
        "real = idle.not_idle_reason\n"
        "idle.not_idle_reason = "
        f"lambda n, *a: 1 / 0 if n.host == {unlucky.name!r} else real(n, *a)"
    )
    sge.expects_traceback = True

    sge.start_daemon(env=sge.before_python_starts(bug))

    sge.wait_forgotten(other)
    assert "ZeroDivisionError" in alert(sge, "rule_failed")
    assert sge.scheduler.serving(unlucky.name)
    assert sge.daemon.output.count("Traceback (") == 1
