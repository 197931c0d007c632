"""Name lookups and port probes: many at once, and none for long."""

import contextlib
import errno
import queue
import socket
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import psutil

from schedulers.values import is_host_name
from sqswatcher.rules.matching import short_name
from sqswatcher.rules.world import Answer, Instance

# Round trips within a VPC take milliseconds; this allows for one lost packet.
PROBE_SECONDS = 1.1
LOOKUP_SECONDS = 3
WORKERS = 256

T = TypeVar("T")


class Network:
    def head(self) -> frozenset[str]:
        """This machine's short name and addresses."""
        interfaces = psutil.net_if_addrs().values()
        addresses = {a.address for each in interfaces for a in each if a.family is socket.AF_INET}
        return frozenset({short_name(socket.gethostname()), *addresses})

    def head_warning(self) -> str | None:
        """Debian maps a machine's own name to 127.0.1.1, which misleads both schedulers."""
        address = self.addresses({"head": socket.gethostname()}).get("head", "")
        if address.startswith("127."):
            return f"the head's name resolves to {address}, where no node can reach it (/etc/hosts)"
        return None

    def addresses(self, hosts: Mapping[str, str]) -> dict[str, str]:
        """Look up what each host goes by. "" means no such name; a failed lookup is left out."""
        return _each(lambda key: _address(hosts[key]), hosts, LOOKUP_SECONDS)

    def reverse(self, addresses: Collection[str]) -> dict[str, str]:
        return _each(lambda address: socket.gethostbyaddr(address)[0], addresses, LOOKUP_SECONDS)

    def names(self, instances: Mapping[str, Instance]) -> dict[str, str]:
        """The name under which the scheduler will know each instance, where one resolves.

        Grid Engine remembers a failed lookup for a minute, so it is asked only after we succeed.
        """
        return _each(lambda key: _name(instances[key]), instances, LOOKUP_SECONDS)

    def probe(self, hosts: Mapping[str, str | None], port: int) -> dict[str, Answer]:
        """Connect to each host, by its name and at its last known address."""
        rounds = -(-len(hosts) // WORKERS)
        limit = LOOKUP_SECONDS + 2 * PROBE_SECONDS * rounds
        answers = _each(lambda name: _probe(name, hosts[name], port), hosts, limit)
        return {name: answers.get(name, Answer.UNKNOWN) for name in hosts}


def _each(work: Callable[[str], T | None], keys: Collection[str], seconds: float) -> dict[str, T]:
    """The results that come in time. A lookup cannot be interrupted, so a slow one is abandoned."""
    waiting, results = queue.SimpleQueue[str](), dict[str, T]()
    for key in keys:
        waiting.put(key)
    deadline = time.monotonic() + seconds

    def serve() -> None:
        with contextlib.suppress(queue.Empty):
            while time.monotonic() < deadline:
                key = waiting.get_nowait()
                with contextlib.suppress(OSError, UnicodeError):
                    if (result := work(key)) is not None:
                        results[key] = result

    workers: list[threading.Thread] = []
    while not waiting.empty() and len(workers) < min(WORKERS, len(keys)):
        workers.append(threading.Thread(target=serve, daemon=True))
        workers[-1].start()
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
    return dict(results)


def _address(name: str) -> str:
    try:
        return str(socket.getaddrinfo(name, None, socket.AF_INET, socket.SOCK_STREAM)[0][4][0])
    except socket.gaierror as error:
        # "No such name" is an answer. A name server that is down is not.
        if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
            return ""
        raise


def _name(instance: Instance) -> str | None:
    if instance.name:
        for name in (instance.name, short_name(instance.name)):
            with contextlib.suppress(OSError):
                canonical, _, addresses = socket.gethostbyname_ex(name)
                if name == instance.name or instance.address in addresses:
                    return canonical if is_host_name(canonical) else None
    if instance.address:
        name = socket.gethostbyaddr(instance.address)[0]
        if is_host_name(name) and _address(name) == instance.address:
            return name
    return None


def _probe(name: str, last_address: str | None, port: int) -> Answer:
    addresses = {last_address} if last_address else set()
    try:
        addresses.add(_address(name))
    except socket.gaierror:
        if not addresses:
            return Answer.UNKNOWN
    answer = Answer.SILENT
    for address in addresses - {""}:
        # A failure here, such as too many open files, says nothing of the host: it stays unknown.
        with socket.socket() as connection:
            connection.settimeout(PROBE_SECONDS)
            result = connection.connect_ex((address, port))
        if result == 0:
            return Answer.ANSWERS
        if result == errno.ECONNREFUSED:
            answer = Answer.REFUSES
    return answer
