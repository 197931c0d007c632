"""A ledger written by commit 6b5c451 loads in full. Enums are given by their stored values."""

import sqlite3
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import pytest

from schedulers.slurm.requeue import PreEvictionState
from sqswatcher.ledger import usage
from sqswatcher.ledger.ledger import Ledger
from sqswatcher.model import node as stored
from sqswatcher.model.drain import DrainRequest
from sqswatcher.model.heartbeat import Heartbeat
from sqswatcher.model.interruption import InterruptionNotice
from sqswatcher.model.node import ActionFailure, Node
from sqswatcher.model.pool import Backoff, BootBreaker, LaunchBlock, PoolState, StalledJobs
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason

DUMP = Path(__file__).with_name("ledger-0001.sql")
T = 1_700_000_000
INSTANCE, HOST = "i-00000000000000001", "ip-10-0-0-1.example"
UNTRUSTED_BECAUSE = "its sender is unknown"
CAUSES = "idle boot_timeout operator unreachable aws spot hook maintenance rebalance"


@pytest.fixture
def ledger(settings):
    with closing(sqlite3.connect(settings.cluster.ledger)) as connection:
        connection.executescript(DUMP.read_text())
    ledger = Ledger(settings.cluster, create=False)
    yield ledger
    ledger.database.close()


def test_a_node_with_every_field_set(ledger):
    assert ledger.state.load().nodes[1] == Node(
        id=1,
        state="terminating",
        since=T + 1.5,
        reason=Reason(code="terminating", text="asking AWS to terminate it", severity="alert"),
        instance_id=INSTANCE,
        pool="compute",
        host=HOST,
        address="10.0.0.1",
        launched_at=T,
        joined=True,
        idle_since=T + 2.5,
        missing_since=T + 3.5,
        fence=("all.q",),
        fenced_at=T + 4.5,
        admin_fence=("long.q",),
        detach_undo={
            "hostgroup": ["@allhosts"],
            "queue": ["direct.q"],
            "disabled": ["all.q", "long.q"],
        },
        detached=True,
        drain_request=DrainRequest(cause="operator", terminate=True, evict_at=T + 5.5),
        interruption=DrainRequest(
            "maintenance",
            terminate=False,
            evict_at=T + 6.5,
            untrusted_because=UNTRUSTED_BECAUSE,
            listed=True,
        ),
        overridden_notices=tuple(CAUSES.split()),
        hooked_at=T + 7.5,
        unreachable=stored.Unreachable(since=T + 8.5, mass_failure=True),
        boot_id="boot-2",
        reboot=stored.Reboot(booted_at=T + 9.5, no_dispatch_since=T + 10.5),
        hold=stored.Hold(reason="by alice: debugging", until=T + 11.5),
        action_failure=ActionFailure(
            action="detach", cause="denied", failures=2, retry_at=T + 12.5
        ),
        terminate_refusal=ActionFailure(
            action="terminate", cause="AccessDenied", failures=3, retry_at=T + 13.5
        ),
        terminate_call=stored.TerminateCall(asked_at=T + 14.5, decrement=True, accepted=True),
        death_evidence="stopped",
        boot_counted=True,
        usage_category="draining",
    )


def test_every_member_of_every_enum(ledger):
    everything = [*ledger.state.load().nodes.values(), *ledger.state.gone()]
    _, *nodes = sorted(everything, key=lambda node: node.id)

    assert " ".join(node.state for node in nodes[:9]) == (
        "booting active draining drained terminating reaping gone unmanaged suspect"
    )
    assert " ".join(node.action_failure.action for node in nodes) == (
        "fence probe evict restore unfence add detach purge protect visit terminate release"
    )
    assert " ".join(node.drain_request.cause for node in nodes[:9]) == CAUSES
    assert " ".join(node.reason.severity for node in nodes[:3]) == "routine notable alert"
    assert (
        " ".join(node.death_evidence for node in nodes[:4])
        == "terminated stopped replaced presumed"
    )
    assert " ".join(node.usage_category for node in nodes[:6]) == (
        "booting busy idle draining held unobserved"
    )


def test_the_clusters_own_row(ledger):
    stored = ledger.state.load()

    assert (stored.next_id, stored.created_at, stored.paused) == (14, T + 500, "by alice: upgrade")
    assert (stored.observed_at, stored.last_pass_at) == (T + 400.5, T + 401.5)
    assert (stored.intake_since, stored.intake_until) == (T + 402.5, T + 403.5)
    assert ledger.now() >= stored.observed_at


def test_pools_and_stalled_jobs(ledger):
    stored = ledger.state.load()

    assert stored.pools == {
        "compute": PoolState(
            reason=Reason(ReasonCode.BREAKER_OPEN, "launches stop", "alert"),
            requested_capacity=4,
            asked_at=T + 20.5,
            short_since=T + 21.5,
            launch_backoff=Backoff(cause="no capacity", failures=2, retry_at=T + 22.5),
            api_backoff=Backoff(cause="throttled", failures=3, retry_at=T + 23.5),
            failures=5,
            last_failure="i-0000000000000000f",
            proven_before=6,
            breaker=BootBreaker(trips=7, trial_at=T + 24.5),
            suspended=True,
        )
    }
    assert stored.stalls == {
        "0123456789abcdef": StalledJobs(
            watched="node 1",
            since=T + 30.5,
            passed_over="41",
            gathering="42",
            gathering_since=T + 31.5,
            block=LaunchBlock(
                pools=("compute", "large"),
                reason=Reason(ReasonCode.STALLED, "it stayed waiting", "notable"),
                failures=2,
                until=T + 32.5,
                waiting=3,
                running=4,
                running_there=5,
                idle_nodes=(1, 2),
            ),
        )
    }


def test_heartbeats_notices_and_messages(ledger):
    stored = ledger.state.load()
    times = {"issued_at": T + 40.5, "deadline": T + 41.5, "expires_at": T + 42.5}
    notice = {
        "instance_id": INSTANCE,
        "cancelled": True,
        "untrusted_because": UNTRUSTED_BECAUSE,
        **times,
    }

    assert stored.notices == {
        INSTANCE: [InterruptionNotice(cause="rebalance", event="event-1", **notice)]
    }
    assert stored.heartbeats == {
        INSTANCE: Heartbeat(
            instance_id=INSTANCE,
            boot_id="boot-2",
            sequence=81234567,
            sent_at=T + 43.5,
            active_at=T + 44.5,
            heartbeat_seconds=60,
            jobs=2,
            logins=1,
            hold=True,
            notices=(InterruptionNotice(cause="spot", event="watcher", **notice),),
            booted_at=T + 45.5,
            uptime_seconds=81.5,
            former_boots=("boot-1",),
            untrusted=True,
            start_problem="start_command exited 7",
        )
    }
    with ledger.inbox() as inbox:
        assert inbox.counts() == {"accepted": 4, "foreign": 3, "ignored": 2, "set_aside": 1}
        assert list(map(astuple, inbox.rejected())) == [
            (1, "message-1", T + 500, T + 46.5, "the body is not JSON", "junk")
        ]


def test_ssh_connections_host_keys_and_static_hosts(ledger):
    words = ("it exited 3", "disk full", "sync")

    assert list(map(astuple, ledger.remote_tasks.of(1))) == [
        (1, "probe", T + 50.5, 120, True, T + 60.5, "done", *words),
        (1, "join_command", T + 51.5, 120, True, T + 60.5, "failed", *words),
        (1, "before_terminate", T + 52.5, 120, True, T + 60.5, "unable", *words),
        (1, "console", T + 53.5, 120, True, T + 60.5, "silent", *words),
    ]
    assert not ledger.remote_tasks.pin(INSTANCE, "ssh-ed25519 BBBB")
    assert ledger.remote_tasks.pin(INSTANCE, "ssh-ed25519 AAAA")
    assert ledger.state.load().static_hosts == {"rack1"}
    assert ledger.static_hosts.fence("rack1") == ("all.q",)


def test_alerts(ledger):
    stuck = ("the rules", "stuck ip-10-0-0-1", "stuck", "ip-10-0-0-1", "draining for 6h")

    assert list(map(astuple, ledger.alerts.load())) == [
        (*stuck, T + 70.5, True, None),
        ("the pass", "", "outage", "", "the pass fails", T + 71.5, True, T + 72.5),
    ]


def test_events_and_evicted_jobs(ledger):
    events, jobs = ledger.history.events(None, None), ledger.history.evicted_jobs(None)
    (unconfirmed,) = ledger.history.unconfirmed()

    assert len(events) == 17
    assert astuple(events[0]) == (
        ("terminating", "asking AWS to terminate it", "alert"),
        *(1, HOST, INSTANCE, "terminating", T + 500),
    )
    assert sorted((job.job, job.started_at, job.outcome, job.note) for job in jobs) == [
        ("11", T + 82, "continued", "it was submitted with --no-kill"),
        ("7", T + 80, "requeued", "it stays held"),
        ("9.3", T + 81, "deleted", "not rerunnable"),
    ]
    assert {(j.node_id, j.at, j.host, j.instance_id, j.owner, j.cause) for j in jobs} == {
        (1, T + 500, HOST, INSTANCE, "bob", "its instance was stopped")
    }
    assert (unconfirmed.job, unconfirmed.outcome) == ("32_3", "requeued")
    assert PreEvictionState.of(unconfirmed.eviction) == PreEvictionState(
        restarts=2, release=True, unpin=True, on_live_nodes=True
    )


def test_usage(ledger):
    instance, *_ = usage.instance_usage(ledger.database, (0, T + 1000), longest_gap=float("inf"))

    assert (instance.instance_id, instance.host, instance.pool) == (INSTANCE, HOST, "compute")
    assert instance.spans == [
        (T, T + 500, "unobserved"),
        (T + 500, T + 520, "draining"),
        (T + 520, T + 540, "unobserved"),
        (T + 540, T + 600, "draining"),
    ]
