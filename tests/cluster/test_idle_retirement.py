from collections import Counter

import pytest

from tests.lab.aws_layer import TERMINATE
from tests.lab.replies import error
from tests.lab.waiting import until
from tests.marks import any_scheduler

HOME = "/opt/lab/home"


@pytest.fixture
def eager(lab):
    """A lab that retires nodes after a second."""
    lab.configure("pool:compute", idle_time="1s")
    return lab


def wait_retired(lab, *nodes):
    for node in nodes:
        until(lambda node=node: lab.aws.state(node.id) == "terminated", f"{node.name} to retire")
    lab.wait_forgotten(*nodes)


def test_when_the_terminate_call_arrives_the_host_is_empty_and_detached(eager):
    lab, seen = eager, []
    idle, busy = lab.running_nodes(2)
    job = lab.scheduler.submit(on=busy.name)

    def record_host_state(call, proceed):
        jobs, detached = lab.scheduler.jobs_on(idle.name), lab.scheduler.detached(idle.name)
        seen.append((call.parameters["InstanceId"], jobs, detached))
        return proceed()

    lab.aws.faults[TERMINATE] = record_host_state
    lab.start_daemon()

    wait_retired(lab, idle)
    assert seen == [(idle.id, set(), True)]
    assert lab.aws.desired() == 1
    assert lab.scheduler.running() == {job: {busy.name}}


def test_under_a_stream_of_short_jobs_nodes_retire_and_each_job_runs_exactly_once(eager):
    lab, runs = eager, eager.head.path(f"{HOME}/runs")
    lab.start_daemon()
    nodes, submitted = [], 0

    def finished():
        return runs.read_text().count("end") if runs.exists() else 0

    def alive():
        return [node for node in nodes if lab.aws.state(node.id) == "running"]

    def keep_capacity():
        if len(alive()) < 2:
            nodes.append(lab.launch())

    # Bursts wake every node; the trickles between them let some go idle and be fenced.
    for size in [20, 1, 1, 2, 1, 25, 1, 2, 1, 1, 20, 1, 1, 2, 1, 20]:
        for number in range(submitted, submitted + size):
            lab.scheduler.submit(
                f"echo start {number} >> runs; sleep 0.2; echo end {number} >> runs"
            )
        submitted += size
        until(lambda goal=submitted: keep_capacity() or finished() >= goal, "the jobs", timeout=120)

    wait_retired(lab, *nodes)
    expected = [f"{edge} {number}" for number in range(100) for edge in ("start", "end")]
    assert Counter(runs.read_text().splitlines()) == Counter(expected)
    assert lab.aws.desired() == 0
    assert "job_" not in lab.daemon.output


def test_a_job_that_lands_just_before_the_fence_finishes_and_the_node_stays(eager):
    lab = eager
    lab.configure("cluster", scheduler_bin=lab.shims.folder)
    (node,) = lab.running_nodes(1)
    lab.shims.once(
        lab.scheduler.steps["fence"],
        "touch /run/about-to; until [ -e /run/go ]; do sleep 0.1; done",
    )
    lab.start_daemon()
    until(lab.head.path("/run/about-to").exists, "the fence to begin")

    lab.scheduler.submit("until [ -e finish ]; do sleep 0.1; done; touch done", on=node.name)
    lab.head.write("/run/go", "")

    lab.wait_logged("[unfenced]", node)
    lab.wait_serving(node)
    assert not lab.aws.made(TERMINATE)
    lab.head.write(f"{HOME}/finish", "")
    wait_retired(lab, node)
    assert lab.head.path(f"{HOME}/done").exists()


def test_a_suspended_job_or_a_secondary_slot_is_work(eager):
    lab = eager
    suspended, *wide = lab.running_nodes(3)
    job = lab.scheduler.submit(on=suspended.name)
    lab.scheduler.suspend(job)
    lab.scheduler.submit_wide([node.name for node in wide])
    (idle,) = lab.running_nodes(1)
    lab.start_daemon()

    wait_retired(lab, idle)
    lab.wait_passes()

    assert len(lab.aws.made(TERMINATE)) == 1
    assert {row["reason_code"] for row in lab.status().values()} == {"busy"}


@any_scheduler
def test_a_login_or_the_hold_file_keeps_a_node_and_why_says_so(eager):
    lab = eager
    logged_in, held = lab.running_nodes(2)
    lab.machine(logged_in).log_in("alice")
    lab.machine(held).write("/run/nodectl/hold", "")
    for node in (logged_in, held):
        lab.start_watcher(node.address)
        until(lambda node=node: "is ready" in lab.watchers[node.address].output, "the watcher")
    lab.start_daemon()
    lab.wait_logged("[logged_in]", logged_in)
    lab.wait_passes()

    assert "someone is logged in" in lab.nodectl("why", logged_in.short).stdout
    assert "the hold file exists" in lab.nodectl("why", held.id).stdout
    assert not lab.aws.made(TERMINATE)

    lab.machine(logged_in).path("/run/utmp").unlink()
    lab.machine(held).path("/run/nodectl/hold").unlink()
    wait_retired(lab, logged_in, held)


def test_a_refused_fence_stops_the_retirement_and_shows_cause_and_remedy(eager):
    lab = eager
    lab.configure("cluster", scheduler_bin=lab.shims.folder)
    (node,) = lab.running_nodes(1)
    unprivileged = 'exec setpriv --reuid=labuser --regid=labuser --clear-groups "$real" "$@"'
    lab.shims.on(lab.scheduler.steps["fence"], unprivileged)
    lab.start_daemon()
    lab.wait_logged("[fence_failed]")
    lab.wait_passes()

    reason = lab.status()[node.name]["reason"]
    assert lab.scheduler.denial in reason
    assert "nodectl must run as" in reason
    assert not lab.aws.made(TERMINATE)
    assert lab.daemon.output.count("[fence_failed]") == 1

    lab.shims.heal()
    wait_retired(lab, node)


@any_scheduler
def test_with_a_min_size_of_two_exactly_two_of_five_stay_and_take_jobs(eager):
    lab = eager
    nodes = lab.running_nodes(5)
    lab.aws.autoscaling.update_auto_scaling_group(AutoScalingGroupName="demo-compute", MinSize=2)
    lab.start_daemon()

    lab.wait_logged("gone:", times=3)
    lab.wait_passes()

    survivors = [node for node in nodes if lab.aws.state(node.id) == "running"]
    assert len(survivors) == lab.aws.desired() == 2
    assert len(lab.aws.made(TERMINATE)) == 3
    assert all(lab.scheduler.submit(on=node.name) for node in survivors)


def test_a_refused_termination_returns_the_node_as_it_was_with_no_retry_loop(eager):
    lab = eager
    (node,) = lab.running_nodes(1)
    before = lab.scheduler.configuration()
    lab.aws.faults[TERMINATE] = lambda *_: error("AccessDenied", "not authorized", 403)
    lab.start_daemon()

    lab.wait_logged("[unfenced]", node)
    lab.wait_serving(node)
    lab.wait_passes(5)

    assert lab.scheduler.configuration() == before
    assert len(lab.aws.made(TERMINATE)) == 1
    row = lab.status()[node.name]
    assert row["state"] == "active"
    assert "AccessDenied" in row["reason"]


@pytest.mark.parametrize("applied", [True, False])
@any_scheduler
def test_a_lost_reply_lowers_desired_capacity_by_exactly_one(eager, applied):
    lab = eager
    idle, busy = lab.running_nodes(2)
    lab.scheduler.submit(on=busy.name)

    def lose_reply(_, proceed):
        del lab.aws.faults[TERMINATE]
        if applied:
            proceed()
        return error("InternalFailure", "the reply was lost", 500)

    lab.aws.faults[TERMINATE] = lose_reply
    lab.start_daemon()

    wait_retired(lab, idle)
    assert lab.aws.desired() == 1
    assert len(lab.aws.made(TERMINATE)) == (1 if applied else 2)


def test_a_host_that_an_administrator_disabled_is_neither_enabled_nor_retired(eager):
    lab = eager
    disabled, idle = lab.running_nodes(2)
    lab.scheduler.disable(disabled.name)
    lab.start_daemon()
    wait_retired(lab, idle)

    lab.nodectl("drain", disabled.short, "--wait")
    lab.nodectl("undrain", disabled.short)
    lab.wait_passes()

    assert lab.scheduler.fenced(disabled.name)
    assert lab.aws.state(disabled.id) == "running"
    assert lab.status()[disabled.name]["reason_code"] == "admin_fence"


@any_scheduler
def test_each_pool_has_its_own_group_and_idle_time(eager):
    lab = eager
    lab.aws.create_group("demo-big", "demo")
    lab.configure("pool:big", group="demo-big", idle_time="never")
    lab.start_daemon()
    small, big = lab.launch(), lab.launch(group="demo-big")

    wait_retired(lab, small)
    lab.wait_serving(big)
    lab.wait_passes()

    assert (lab.aws.desired(), lab.aws.desired("demo-big")) == (0, 1)
    assert lab.status()[big.name]["pool"] == "big"


@any_scheduler
def test_a_session_manager_login_and_an_ordinary_users_hold_file_keep_a_node(eager):
    lab = eager
    logged_in, held = nodes = lab.running_nodes(2)
    session = lab.machine(logged_in).impersonate(
        "ssm-session-worker", "/usr/bin/ssm-session-worker"
    )
    for node in nodes:
        lab.start_watcher(node.address)
        until(lambda node=node: "is ready" in lab.watchers[node.address].output, "the watcher")
    as_user = ["setpriv", "--reuid=labuser", "--regid=labuser", "--clear-groups"]
    lab.machine(held).run(*as_user, "touch", "/run/nodectl/hold")
    until(lambda: '"hold":true' in str(lab.aws.made("SendMessage")), "a heartbeat with the hold")

    lab.start_daemon()

    lab.wait_logged("[logged_in]", logged_in)
    lab.wait_logged("[hold_file]", held)
    session.stop()
    wait_retired(lab, logged_in)
    assert lab.aws.state(held.id) == "running"
