"""Reads paths, start commands and hosts from the scheduler that is installed on this machine."""

import re
import socket
from collections.abc import Collection
from dataclasses import replace

from nodecore.errors import SettingsError
from nodectl.deploy.site import Site
from schedulers.config import BackendConfig
from schedulers.model import SchedulerError
from schedulers.protocol import Scheduler
from schedulers.registry import BACKENDS, connect
from sqswatcher.model.hostnames import short_name

TIMEOUT_SECONDS = 15
# EC2's two host name formats. A host with any other name may be a static machine, so no
# managed_hosts pattern is proposed for it.
_EC2_NAMES = {"ip-*": r"ip(-\d{1,3}){4}", "i-0*": r"i-0[0-9a-f]{16}"}


def installed_scheduler() -> str:
    found = [name for name in BACKENDS if _find(name)]
    if len(found) != 1:
        titles = " and ".join(BACKENDS[name].title for name in found)
        what = f"both {titles} are" if found else "no scheduler is"
        choices = " or ".join(f"--scheduler {name}" for name in found or BACKENDS)
        raise SettingsError(f"{what} installed here; give {choices}")
    return found[0]


def discover(site: Site) -> tuple[Site, str | None]:
    """Return the completed site, and a warning if something could not be discovered."""
    scheduler = _find(site.scheduler)
    if scheduler is None:
        return site, (
            "the scheduler is not installed on this machine, so its paths and start_command"
            " are not set in nodectl.cfg"
        )
    discovered = scheduler.discovered_config()
    site = replace(
        site,
        paths=discovered.settings,
        variables=discovered.variables,
        start_command=discovered.start_command,
        foreground_command=discovered.foreground_command,
    )
    try:
        listed = scheduler.snapshot().hosts.values()
    except SchedulerError as error:
        return site, f"cannot list the scheduler's hosts, so managed_hosts is not set: {error}"
    head = short_name(socket.gethostname())
    hosts = [host.name for host in listed if not host.placeholder and short_name(host.name) != head]
    return replace(site, hosts=hosts, managed_hosts=_patterns(hosts)), None


def _find(name: str) -> Scheduler | None:
    try:
        defaults = BACKENDS[name].cluster_options()
        return connect(name, BackendConfig(defaults, {}, None, TIMEOUT_SECONDS))
    except SchedulerError:
        return None


def _patterns(hosts: Collection[str]) -> list[str]:
    names = [short_name(host) for host in hosts]
    return [
        glob
        for glob, regex in _EC2_NAMES.items()
        if any(re.fullmatch(regex, name) for name in names) or (glob == "ip-*" and not names)
    ]
