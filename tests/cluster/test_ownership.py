"""nodectl changes only the hosts and instances that belong to its own cluster."""

from tests.lab.aws_layer import TERMINATE
from tests.lab.waiting import until
from tests.marks import any_scheduler


@any_scheduler
def test_clusters_with_similar_names_leave_each_other_alone_and_refuse_a_mix_up(lab):
    for name in ("prod", "prod2"):
        lab.aws.create_group(f"{name}-compute", name)
        lab.aws.create_queue(f"{name}-events", name)
    lab.configure("cluster", name="prod", queue="prod-events")
    lab.configure("pool:compute", group="prod-compute", idle_time="1s")
    (managed,) = lab.running_nodes(1, group="prod-compute")
    foreign = lab.launch(None, group="prod2-compute")
    lab.start_daemon()
    lab.wait_forgotten(managed)
    lab.daemon.stop()
    assert [call.parameters["InstanceId"] for call in lab.aws.made(TERMINATE)] == [managed.id]
    assert foreign.name not in lab.scheduler.hosts()

    def refusal():
        assert lab.start_daemon().wait() == 2
        return lab.daemon.output

    lab.configure("cluster", queue="prod2-events")
    assert "belongs to cluster prod2, but the settings are for cluster prod\n" in refusal()
    lab.configure("cluster", queue="prod-events")
    lab.configure("pool:compute", group="prod2-compute")
    wrong_group = "prod2-compute belongs to cluster prod2, but the settings are for cluster prod\n"
    assert wrong_group in refusal()
    assert wrong_group in lab.nodectl("reap-dead", expect=2).stderr
    lab.configure("cluster", name="prod2", queue="prod2-events")
    wrong_ledger = "belongs to cluster prod in us-west-2, but the settings are for cluster prod2"
    assert wrong_ledger in refusal()
    assert wrong_ledger in lab.nodectl("status", expect=2).stderr
    assert lab.aws.state(foreign.id) == "running"


def test_the_head_and_static_hosts_are_never_altered(lab):
    lab.configure("cluster", dead_after="1s", managed_hosts="ip-*")
    lab.configure("pool:compute", idle_time="1s")
    lab.static_host("10.77.200.1", "bigmem.hpc.example")
    off = lab.static_host("10.77.200.2", "spare.hpc.example")
    head = lab.scheduler.host_name(lab.head.name)
    lab.scheduler.enlist({head: lab.head})
    until(lambda: lab.scheduler.serving(head), "the head to serve")
    lab.network.power_off(off.address)
    lab.scheduler.wait_unreachable(off.name)
    before = lab.scheduler.configuration()
    (managed,) = lab.running_nodes(1)

    lab.start_daemon()
    lab.wait_forgotten(managed)
    lab.wait_logged("suspect:", off)
    lab.wait_passes()
    lab.nodectl("reap-dead")
    lab.nodectl("drain", head, "--terminate", expect=1)
    lab.configure("cluster", static_hosts="spare")
    lab.nodectl("reap-dead", "*")

    assert lab.scheduler.configuration() == before
    assert not any(lab.scheduler.fenced(host) for host in lab.scheduler.hosts() - {off.name})
    assert {row["state"] for row in lab.status().values()} == {"unmanaged"}


def test_hosts_are_matched_exactly_whatever_their_domain(lab):
    one = lab.launch("bare", address="10.77.0.10", name="ip-10-77-0-10.corp.example")
    longer = lab.launch("bare", address="10.77.0.101", name="ip-10-77-0-101.corp.example")
    lab.enlist(one, longer)
    job = lab.scheduler.submit(on=longer.name)
    lab.nodectl("reap-dead")
    lab.kill(one)

    reaped = lab.json("reap-dead")["reaped"]

    assert [(line["host"], line["instance_id"]) for line in reaped] == [(one.name, one.id)]
    assert lab.scheduler.hosts() == {longer.name}
    assert lab.scheduler.running() == {job: {longer.name}}


def test_an_ambiguous_match_permits_nothing(sge):
    lab = sge
    lab.configure("cluster", dead_after="1s", managed_hosts="*")
    lab.configure("pool:compute", idle_time="1s", boot_timeout="1s")
    lab.network.register("10.77.200.9", "alias.hpc.example")
    lab.scheduler.register(["alias.hpc.example"])
    lab.network.unregister("10.77.200.9")
    (node,) = lab.running_nodes(1)
    with lab.head.path("/etc/hosts").open("a") as hosts:
        hosts.write(f"{node.address} alias.hpc.example\n")
    before = lab.scheduler.configuration()

    lab.start_daemon()
    lab.wait_logged("[ambiguous]", node)
    lab.wait_passes()

    assert lab.scheduler.configuration() == before
    assert lab.scheduler.serving(node.name)
    assert not lab.aws.made(TERMINATE)


def test_naming_unknown_hosts_by_pattern_reaps_only_the_dead_ones(lab):
    live, stopped, dead = nodes = lab.running_nodes(3, group=None)
    static = lab.static_host("10.77.200.1", "ip-10-77-200-1.hpc.example")
    jobs = {lab.scheduler.submit(on=node.name): {node.name} for node in (live, static)}
    lab.scheduler.submit(on=dead.name, rerun=False)
    lab.aws.stop(stopped.id)
    lab.kill(dead)
    # The same address in another VPC says nothing of this host.
    lab.aws.ec2_api.run_instances(
        ImageId="ami-12345678",
        MinCount=1,
        MaxCount=1,
        SubnetId=lab.aws.create_network(),
        PrivateIpAddress=dead.address,
    )

    with lab.scheduler.restarted_master(map(lab.machine, (live, static))):
        lab.scheduler.wait_unreachable(dead.name)
        lab.nodectl("reap-dead", "ip-*")
        assert "not known to be dead" in lab.nodectl("reap-dead", static.short, expect=1).stderr

    assert lab.scheduler.hosts() == {node.name for node in (*nodes, static)} - {dead.name}
    assert lab.scheduler.running() == jobs


def test_a_managed_suspect_is_reaped_automatically_after_dead_after(lab):
    lab.configure("cluster", dead_after="2s", managed_hosts="ip-*")
    (dead,) = lab.running_nodes(1, group=None)
    lab.kill(dead)
    lab.scheduler.wait_unreachable(dead.name)

    lab.start_daemon()

    lab.wait_logged("gone:", dead.anonymous)
    assert lab.scheduler.forgot(dead.name)
    assert lab.codes(dead.anonymous)[:2] == ["suspect", "presumed_dead"]


def test_an_instance_in_standby_is_left_alone_though_its_daemon_is_stopped(lab):
    lab.configure("cluster", dead_after="1s")
    lab.configure("pool:compute", idle_time="1s")
    (node,) = lab.running_nodes(1)
    lab.nodectl("reap-dead")
    (member,) = lab.aws.groups["demo-compute"].instance_states
    member.lifecycle_state = "Standby"
    for daemon in lab.machine(node).processes(lab.scheduler.daemon):
        daemon.kill()
    lab.scheduler.wait_unreachable(node.name)

    lab.start_daemon()

    lab.wait_logged("[standby]", node)
    lab.wait_passes(5)
    assert not lab.aws.made(TERMINATE)
    assert not lab.scheduler.fenced(node.name)


def test_a_host_that_ec2_does_not_list_keeps_its_job_while_its_machine_refuses_the_probe(lab):
    lab.configure("cluster", dead_after="1s", managed_hosts="ip-*")
    node = lab.static_host("10.77.200.1", "ip-10-77-200-1.hpc.example")
    job = lab.scheduler.submit(on=node.name, rerun=True)
    until(lambda: lab.machine(node).processes("sleep"), "the job's process")
    for daemon in lab.machine(node).processes(lab.scheduler.daemon):
        daemon.kill()
    lab.scheduler.wait_unreachable(node.name)

    lab.start_daemon()

    lab.wait_logged("ALERT machine_answers")
    assert "may still run" in lab.nodectl("reap-dead", node.short, expect=1).stderr
    assert lab.scheduler.jobs_on(node.name) == {job}
