"""Asks Grid Engine for its hosts and jobs."""

from schedulers.commands import Commands
from schedulers.sge import parsing
from schedulers.values import Snapshot


def read_listing(commands: Commands, *options: str, states: str = "a") -> parsing.Listing:
    # Without -u, even root sees only its own jobs. -s overrides a site's sge_qstat defaults.
    text = commands.read("qstat", "-f", "-xml", "-u", "*", "-s", states, *options)
    return parsing.parse_qstat(text)


def read_snapshot(commands: Commands) -> Snapshot:
    exec_hosts = parsing.parse_qhost(commands.read("qhost", "-xml", "-q"))
    reservations = parsing.parse_qrstat(commands.read("qrstat", "-xml", "-u", "*"))
    if reservations:
        details = commands.read("qrstat", "-xml", "-ar", ",".join(reservations))
        reservations = parsing.parse_qrstat(details)
    # Jobs and fences last, so that they are the freshest part.
    return parsing.build_snapshot(exec_hosts, read_listing(commands), reservations)
