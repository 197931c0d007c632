import errno
import socket
import threading
from unittest import mock

import pytest

from sqswatcher.model.observation import ProbeResult
from sqswatcher.net import lookups
from sqswatcher.net.lookups import Lookups
from sqswatcher.net.network import Network
from tests.lab.waiting import until


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(lookups, "FIRST_WAIT_SECONDS", 0.02)
    monkeypatch.setattr(lookups, "LATER_WAIT_SECONDS", 0.01)


def test_a_lookup_that_outlasts_its_caller_is_not_repeated_and_serves_the_next(short_waits):
    answered, asked = threading.Semaphore(0), []

    def look_up(name):
        asked.append(name)
        return answered.acquire(timeout=60) and "10.0.0.1"

    slow = Lookups(look_up)
    assert slow.get(["a"]) == slow.get(["a"]) == {}
    assert until(lambda: asked, "the lookup") == ["a"]

    answered.release()

    assert until(lambda: slow.get(["a"]), "the answer") == {"a": "10.0.0.1"}
    answered.release()


def test_a_lookup_that_fails_leaves_no_earlier_answer_in_use():
    flaky = Lookups(mock.Mock(side_effect=["10.0.0.1", OSError]))

    assert flaky.get(["a"]) == {"a": "10.0.0.1"}
    until(lambda: flaky.get(["a"]) == {}, "the failure")


def test_a_known_address_is_probed_though_its_name_cannot_be_looked_up(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as daemon:
        down = mock.Mock(side_effect=socket.gaierror(socket.EAI_AGAIN, "no name server"))
        monkeypatch.setattr(socket, "getaddrinfo", down)

        answers = Network().probe({"known": "127.0.0.1", "new": None}, daemon.getsockname()[1])

    assert answers == {"known": ProbeResult.OPEN, "new": ProbeResult.UNKNOWN}


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        (errno.EAGAIN, ProbeResult.NO_RESPONSE),
        (errno.EHOSTUNREACH, ProbeResult.NO_RESPONSE),
        (errno.ECONNREFUSED, ProbeResult.REFUSED),
        (errno.ENETUNREACH, ProbeResult.UNKNOWN),
        (errno.EPERM, ProbeResult.UNKNOWN),
    ],
)
def test_a_local_error_on_the_head_does_not_count_as_no_response(monkeypatch, result, answer):
    monkeypatch.setattr(socket.socket, "connect_ex", lambda *_: result)

    assert Network().probe({"127.0.0.1": "127.0.0.1"}, 9) == {"127.0.0.1": answer}
