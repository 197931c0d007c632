import logging
import socket
import subprocess
import sys
import time

import pytest

from nodecore.errors import NodectlError, SettingsError
from nodecore.logs import FailureLogger
from nodewatcher import systemd_unit
from nodewatcher.daemon_starter import DaemonStarter
from nodewatcher.imds import ImdsClient
from nodewatcher.interruptions import InterruptionPoller
from nodewatcher.sampling import processes_by_name, take_sample
from schedulers.config import ProcessNames
from schedulers.registry import BACKENDS
from tests.lab.metadata import MetadataService
from tests.lab.server import Server
from tests.lab.waiting import until


@pytest.fixture
def serve_metadata(monkeypatch, request):
    def serve(instance_id):
        service = MetadataService(instance_id)
        server = Server(socket.create_server(("127.0.0.1", 0)), service.serve)
        request.addfinalizer(server.close)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"{server.url}/")
        return service

    return serve


def test_the_instance_id_is_read_by_imdsv2_bypassing_any_proxy(serve_metadata, monkeypatch):
    serve_metadata("i-0123456789abcdef0")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.delenv("no_proxy", raising=False)

    assert ImdsClient().instance_id() == "i-0123456789abcdef0"


def test_an_answer_that_is_no_instance_id_is_refused(serve_metadata):
    serve_metadata("<html>")

    with pytest.raises(NodectlError, match="as the instance id"):
        ImdsClient().instance_id()


def test_a_spot_warning_is_read_despite_an_expired_token_junk_and_a_wrong_clock(
    serve_metadata, monkeypatch
):
    service, received = serve_metadata("i-0123456789abcdef0"), []
    metadata = ImdsClient()
    metadata.instance_id()
    service.token = "renewed"
    service.warn_of_spot(120)
    service.items["events/maintenance/scheduled"] = '[{"State": "active"}]'
    monkeypatch.setattr("nodewatcher.imds.time", None)  # the node's own clock is not asked

    with pytest.raises(NodectlError, match="cannot understand a notice"):
        InterruptionPoller(metadata, received.append).poll()

    assert received == [{"spot": pytest.approx(time.monotonic() + 120, abs=10)}]


def test_network_maintenance_has_no_deadline(serve_metadata):
    service, received = serve_metadata("i-0123456789abcdef0"), []
    service.schedule_maintenance(60, code="system-maintenance")

    InterruptionPoller(ImdsClient(), received.append).poll()

    assert received[-1] == {"maintenance": None}


def test_a_disabled_metadata_service_is_never_asked():
    with pytest.raises(SettingsError, match="AWS_EC2_METADATA_DISABLED"):
        ImdsClient()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_shepherds_and_ssh_sessions_without_a_terminal_are_seen(tmp_path):
    names = ProcessNames(daemon="none", shepherd="a (shep) herd", master="none", job_in_title="()")
    for name in (names.shepherd, "sshd"):
        (tmp_path / name).symlink_to("/bin/cat")
    with (
        subprocess.Popen([tmp_path / names.shepherd], stdin=subprocess.PIPE),
        subprocess.Popen(
            ["sshd: alice@notty"], executable=tmp_path / "sshd", stdin=subprocess.PIPE
        ),
    ):
        until(lambda: {names.shepherd, "sshd"} <= processes_by_name().keys(), "both to start")
        until(
            lambda: take_sample(processes_by_name(), names, tmp_path / "hold").logins, "the login"
        )
        sample = take_sample(processes_by_name(), names, tmp_path / "hold")

    assert (sample.jobs, sample.hold) == (1, False)


def test_start_command_is_repeated_with_back_off_and_only_while_the_daemon_is_absent(caplog):
    caplog.set_level(logging.INFO)
    starter, starts = DaemonStarter("exit 0", "execd"), []
    for now in range(1000, 1100):
        before = len(caplog.records)
        starter.ensure_running(running=now >= 1070, now=now)
        if len(caplog.records) > before:
            starts.append(now - 1000)
            until(lambda: not starter.starting, "start_command to end", poll=0.005)

    assert starts == [0, 1, 2, 3, 5, 9, 17, 33, 63]


def test_a_lasting_failure_is_logged_once_and_so_is_its_end(caplog):
    caplog.set_level(logging.INFO)
    failures = FailureLogger(logging.getLogger("test"), "sending")
    for request in ("1f3a", "9c07"):
        failures.failed(NodectlError(f"request {request} was\nrefused"))
    failures.ended()
    failures.ended()

    assert caplog.messages == [
        "sending failed, and will be retried: request 1f3a was refused",
        "sending works again",
    ]


@pytest.mark.parametrize(
    ("scheduler", "titles", "expected"),
    [
        ("sge", ["sge_shepherd-7\0-bg", "sge_shepherd-12\0-bg"], (2, ("12", "7"))),
        ("sge", ["sge_shepherd-7\0-bg", ""], (2, None)),
        ("slurm", ["/usr/sbin/slurmstepd\0infinity\0"], (0, ())),
        ("slurm", ["slurmstepd: [7.batch]", "slurmstepd: [7.extern]"], (2, ("7",))),
        ("slurm", ["/usr/sbin/slurmstepd\0"], (1, None)),  # it has yet to set its title
    ],
)
def test_shepherds_are_counted_and_their_jobs_named(
    monkeypatch, tmp_path, scheduler, titles, expected
):
    lines = {f"/proc/{pid}/cmdline": title.encode() for pid, title in enumerate(titles)}
    monkeypatch.setattr("nodewatcher.sampling._read", lines.get)
    names = BACKENDS[scheduler].processes

    sample = take_sample({names.shepherd: range(len(titles))}, names, tmp_path / "hold")

    assert (sample.jobs, sample.job_numbers) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_systemd_a_bare_start_command_gets_a_unit_of_its_own(monkeypatch, tmp_path):
    # It records its options, and then runs the command as systemd would: with no environment.
    script = (
        f'#!/bin/sh\necho "$@" > {tmp_path}/asked\nshift $(($# - 2))\nexec env -i "$@" >&- 2>&-'
    )
    (tmp_path / "systemd-run").write_text(script)
    (tmp_path / "systemd-run").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("INVOCATION_ID", "1f")
    monkeypatch.setenv("SGE_ROOT", "/it's $here")
    monkeypatch.setattr("os.geteuid", lambda: 0)
    starter = DaemonStarter('echo "100% $SGE_ROOT $INVOCATION_ID."', "execd")

    starter.ensure_running(running=False, now=1)
    until(lambda: not starter.starting, "start_command to end")
    starter.ensure_running(running=False, now=0)

    assert starter.problem.endswith("execd is not running: 100% /it's $here .")
    assert "-pKillMode=process" in (tmp_path / "asked").read_text()
    assert not systemd_unit.is_needed("systemctl restart slurmd")
