"""Name lookups and port probes: many at once, and none for long."""

import contextlib
import errno
import socket
from collections.abc import Collection, Mapping

import psutil

from schedulers.model import is_host_name
from sqswatcher.model.cloud import Instance
from sqswatcher.model.hostnames import short_name
from sqswatcher.model.observation import ProbeResult
from sqswatcher.net.lookups import WORKERS, Lookups, in_parallel

# Round trips within a VPC take milliseconds; this allows for one lost packet.
PROBE_SECONDS = 1.1
# Any other failure, such as having no route, is the head's, and says nothing of the host.
_NOBODY_THERE = (errno.EAGAIN, errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.EHOSTDOWN)


class Network:
    def __init__(self) -> None:
        self._addresses = Lookups(_address)
        self._names = Lookups(_name)
        self._reverse = Lookups[str](lambda address: socket.gethostbyaddr(address)[0])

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
        found = self._addresses.get(hosts.values())
        return {host: found[name] for host, name in hosts.items() if name in found}

    def reverse(self, addresses: Collection[str]) -> dict[str, str]:
        return self._reverse.get(addresses)

    def names(self, instances: Mapping[str, Instance]) -> dict[str, str]:
        """The name under which the scheduler will know each instance, where one resolves.

        Grid Engine remembers a failed lookup for a minute, so it is asked only after we succeed.
        """
        found = self._names.get(instances.values())
        return {key: found[each] for key, each in instances.items() if each in found}

    def probe(self, hosts: Mapping[str, str | None], port: int) -> dict[str, ProbeResult]:
        """Connect to each host at its last known address, and by its name if that resolves."""
        found = self._addresses.get(hosts, patient=not all(hosts.values()))
        targets = {
            name: set(filter(None, [known, found.get(name)]))
            for name, known in hosts.items()
            if known or name in found
        }
        limit = 1 + 2 * PROBE_SECONDS * -(-len(hosts) // WORKERS)
        answers = in_parallel(lambda name: _probe(targets[name], port), targets, limit)
        return {name: answers.get(name, ProbeResult.UNKNOWN) for name in hosts}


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


def _probe(addresses: Collection[str], port: int) -> ProbeResult:
    results = []
    for address in addresses:
        with socket.socket() as connection:
            connection.settimeout(PROBE_SECONDS)
            results.append(connection.connect_ex((address, port)))
        if results[-1] == 0:
            return ProbeResult.OPEN
    if errno.ECONNREFUSED in results:
        return ProbeResult.REFUSED
    return (
        ProbeResult.NO_RESPONSE
        if all(each in _NOBODY_THERE for each in results)
        else ProbeResult.UNKNOWN
    )
