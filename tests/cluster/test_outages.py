"""The scheduler, AWS, the disk or the clock fails: nothing is destroyed, and work resumes."""

import collections
import itertools
import signal
import time

import pytest

from tests.lab.aws_layer import TERMINATE
from tests.lab.cluster import PROGRAMS
from tests.lab.network import PACKAGES
from tests.lab.replies import error, throttled
from tests.lab.waiting import until
from tests.marks import any_scheduler


class Situation:
    """One node that is due to retire, one that is due to be reaped, and one that is busy."""

    def __init__(self, lab):
        self.lab = lab
        lab.configure("pool:compute", idle_time="1s")
        lab.configure("cluster", scheduler_bin=lab.shims.folder, scheduler_timeout="8s")
        self.idle, self.dead, self.busy = lab.running_nodes(3)
        self.stranded = lab.scheduler.submit(on=self.dead.name, rerun=True)
        self.working = lab.scheduler.submit(on=self.busy.name)
        lab.nodectl("reap-dead")
        lab.kill(self.dead)

    def assert_untouched(self):
        assert not self.lab.aws.made(TERMINATE)
        assert "[job_" not in self.lab.daemon.output
        assert "gone:" not in self.lab.daemon.output

    def wait_resolved(self):
        lab = self.lab
        lab.wait_forgotten(self.dead)
        until(lambda: set(lab.scheduler.running()) == {self.stranded, self.working}, "both jobs")
        lab.scheduler.cancel(self.stranded)
        lab.wait_forgotten(self.idle)
        assert lab.scheduler.running()[self.working] == {self.busy.name}


@pytest.mark.parametrize("failure", ["stopped", "frozen", "cut short"])
def test_while_the_master_fails_nothing_is_terminated_or_requeued(lab, failure):
    situation, scheduler = Situation(lab), lab.scheduler
    begin, end = {
        "stopped": (scheduler.stop_master, scheduler.start_master),
        "frozen": (
            lambda: scheduler.signal_master(signal.SIGSTOP),
            lambda: scheduler.signal_master(signal.SIGCONT),
        ),
        "cut short": (
            lambda: lab.shims.on(scheduler.steps["list"], '"$real" "$@" | head -c -20; exit 0'),
            lab.shims.heal,
        ),
    }[failure]
    begin()
    lab.start_daemon()
    lab.wait_logged("the pass failed")
    lab.wait_passes(1, "failed")
    situation.assert_untouched()
    assert lab.daemon.output.count("ERROR") == 1
    assert {row["jobs"] for row in lab.json("status", expect=1)["nodes"]} == {None}

    end()

    situation.wait_resolved()
    assert "the pass works again" in lab.daemon.output


@any_scheduler
def test_while_aws_fails_nothing_is_destroyed(lab):
    situation = Situation(lab)
    lab.aws.faults["DescribeInstances"] = lambda *_: error("UnauthorizedOperation", "no", 403)
    lab.start_daemon()
    lab.wait_passes(2, "failed")
    situation.assert_untouched()
    assert lab.daemon.output.count("ERROR") == 1
    assert "cannot read the EC2 instances" in lab.nodectl("reap-dead", expect=1).stderr

    lab.aws.faults.clear()

    situation.wait_resolved()


@any_scheduler
def test_while_sqs_is_unreadable_dead_nodes_are_reaped_but_idle_nodes_stay(lab):
    situation = Situation(lab)
    lab.aws.faults["sqs"] = lambda *_: error("AccessDenied", "no", 403)
    lab.start_daemon()
    lab.wait_forgotten(situation.dead)
    lab.wait_passes()
    assert not lab.aws.made(TERMINATE)
    assert "has not caught up with its SQS queue" in lab.nodectl("status").stdout

    lab.aws.faults.clear()

    situation.wait_resolved()


@any_scheduler
def test_with_the_ledgers_disk_full_nothing_is_acknowledged_or_destroyed(lab):
    lab.head.shell("mkdir /opt/lab/ledger; mount -t tmpfs -o size=8m ledger /opt/lab/ledger")
    (node,) = lab.running_nodes(1)
    job = lab.scheduler.submit(on=node.name)
    lab.start_daemon()
    lab.wait_logged("[adopted]")
    until(lambda: lab.aws.unacknowledged() == 0, "the launch events to be taken")
    lab.head.run("dd", "if=/dev/zero", "of=/opt/lab/ledger/filler", "bs=4k", check=False)
    lab.wait_logged("the pass failed")

    lab.kill(node)
    lab.wait_logged("reading the SQS queue failed")
    lab.wait_passes(2, "failed")

    assert "disk is full" in lab.daemon.output
    assert lab.aws.unacknowledged() == 1
    assert lab.scheduler.jobs_on(node.name) == {job}

    lab.head.path("/opt/lab/ledger/filler").unlink()
    lab.wait_logged("[job_deleted]")
    lab.wait_forgotten(node)
    until(lambda: lab.aws.unacknowledged() == 0, "the event to be taken")


@pytest.mark.parametrize("step", ["+3600", "-3600"])
@any_scheduler
def test_a_clock_step_in_a_far_time_zone_changes_neither_idle_times_nor_polling(lab, step):
    lab.configure("pool:compute", idle_time="12s")
    (node,) = lab.running_nodes(1)
    library = next(PACKAGES.glob("usr/lib/*/faketime/libfaketimeMT.so.1"))
    lab.head.write("/run/faketime", "+0")
    faked = {
        "TZ": "KIRI-14",
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": "/run/faketime",
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    # With those options, libfaketime fails the system call behind time.sleep with EINVAL.
    faked |= lab.before_python_starts(
        "import threading, time; time.sleep = lambda seconds: threading.Event().wait(seconds)"
    )
    lab.configure("cluster", scheduler_bin=lab.shims.folder)
    lab.shims.on("*", "unset LD_PRELOAD")  # only the daemon's clock is faked
    began = time.monotonic()
    lab.start_daemon(env=faked)
    lab.wait_logged("[adopted]")

    lab.head.write("/run/faketime.new", step)
    lab.head.path("/run/faketime.new").replace(lab.head.path("/run/faketime"))

    lab.wait_logged("the system clock stepped")
    lab.wait_forgotten(node)
    assert lab.aws.made(TERMINATE)[0].at - began >= 12
    lab.wait_passes(5)  # with no node left, only the periodic timer can cause these


@any_scheduler
def test_with_half_of_all_calls_throttled_every_idle_node_retires_and_no_other(lab):
    lab.configure("pool:compute", idle_time="1s")
    busy, *idle = lab.running_nodes(6)
    job = lab.scheduler.submit(on=busy.name)
    turns = collections.defaultdict(lambda: itertools.cycle([True, False]))

    def throttle(call, proceed):
        return throttled(call.service) if next(turns[call.action]) else proceed()

    lab.aws.faults.update(dict.fromkeys(["ec2", "autoscaling", "sqs"], throttle))
    lab.start_daemon()

    until(lambda: all(lab.scheduler.forgot(n.name) for n in idle), "all to retire", 120, poll=1)
    assert {lab.aws.state(node.id) for node in idle} == {"terminated"}
    assert lab.aws.desired() == 1
    assert lab.scheduler.running() == {job: {busy.name}}
    assert "draining" not in "".join(x for x in lab.daemon.output.splitlines() if busy.id in x)


@any_scheduler
def test_a_scheduler_outage_and_a_stuck_drain_each_raise_one_alert_and_one_all_clear(lab):
    lab.use_topic()
    lab.configure("cluster", stuck_after="1s", scheduler_bin=lab.shims.folder)
    (node,) = lab.running_nodes(1)
    job = lab.scheduler.submit(on=node.name)
    lab.nodectl("drain", node.id)
    lab.start_daemon()
    until(lambda: lab.alerts() == ["stuck"], "the first alert")

    lab.shims.on("*", "exit 1")
    until(lambda: len(lab.alerts()) == 2, "the second alert")
    lab.daemon.stop()
    lab.start_daemon()
    lab.wait_passes(5, "failed")
    shown = lab.json("status", expect=1)["alerts"]
    assert [alert["reason_code"] for alert in shown] == ["stuck", "scheduler_outage"]
    assert lab.alerts("all_clear") == []

    lab.shims.heal()
    until(lambda: lab.alerts("all_clear") == ["scheduler_outage"], "the first all-clear")
    lab.scheduler.cancel(job)
    until(lambda: len(lab.alerts("all_clear")) == 2, "the second all-clear")
    assert lab.alerts() == ["stuck", "scheduler_outage"]
    until(lambda: lab.json("status")["alerts"] == [], "status to show none")


SLOW_LOOKUPS = """
import socket, time

def slowly(look_up):
    def slow(name, *arguments, **options):
        if name.startswith("rack"):
            raise socket.gaierror(socket.EAI_AGAIN, "the name server is down")
        time.sleep(0 if name[0].isdigit() else 5)
        return look_up(name, *arguments, **options)
    return slow

socket.getaddrinfo = slowly(socket.getaddrinfo)
socket.gethostbyname_ex = slowly(socket.gethostbyname_ex)
"""


def test_with_slow_lookups_and_one_that_fails_nodes_still_join_and_are_reaped(sge):
    sge.static_host("10.77.9.1", "rack1.lab")
    (old,) = sge.running_nodes(1)
    sge.scheduler.submit(on=old.name)
    sge.start_daemon(env=sge.before_python_starts(SLOW_LOOKUPS))
    sge.wait_logged("[adopted]")

    new = sge.launch()
    sge.kill(old)

    sge.wait_forgotten(old)
    sge.wait_serving(new)


def test_both_daemons_recover_when_credentials_appear_after_they_have_started(sge):
    node, file = sge.launch("bare"), "/opt/lab/credentials"
    none = {"AWS_ACCESS_KEY_ID": "", "AWS_SHARED_CREDENTIALS_FILE": file}
    sge.start_daemon(env=none)
    watcher = sge.machine(node).spawn(PROGRAMS / "nodewatcher", log="/run/log", env=none)
    sge.wait_logged("Unable to locate credentials")
    until(lambda: "Unable to locate credentials" in watcher.output, "the watcher to fail")

    sge.head.write(file, "[default]\naws_access_key_id = lab\naws_secret_access_key = lab\n")

    sge.wait_serving(node)
    until(
        lambda: sge.json("why", node.id)["nodes"][0]["watcher"], "the watcher's heartbeat", poll=1
    )
