"""What is checked on a compute node. The scheduler's master is not asked."""

import os
import socket
from collections.abc import Iterator
from functools import partial

from nodecore.aws import queue_url, sqs_client
from nodecore.settings import Settings
from nodectl.doctor.head import Checks
from nodectl.doctor.names import check_names
from nodectl.doctor.timers import check_timers
from nodewatcher.imds import ImdsClient
from nodewatcher.sampling import processes_by_name
from schedulers.checks import Finding
from schedulers.registry import BACKENDS
from sqswatcher.reconcile.adapters import Adapters

WATCHER_UNIT = "/etc/systemd/system/nodewatcher.service"


def looks_like_a_node(settings: Settings) -> bool:
    names, running = BACKENDS[settings.cluster.scheduler].processes, processes_by_name().keys()
    head = running & {names.master, "sqswatcher"} or os.access(
        settings.cluster.ledger.parent, os.F_OK
    )
    node = running & {names.daemon, "nodewatcher"} or os.access(WATCHER_UNIT, os.F_OK)
    return bool(node and not head)


def node_checks(adapters: Adapters) -> Checks:
    settings = adapters.settings
    return {
        "timers": (partial(check_timers, settings), ""),
        "metadata": (
            _metadata,
            "enable the instance's metadata service; a container needs a hop limit of 2",
        ),
        "queue": (
            partial(_queue, settings),
            "check the queue's name, and the nodes' IAM policy from `nodectl init`",
        ),
        "names": (
            partial(_names, adapters),
            "install the scheduler, or correct its paths in [cluster]",
        ),
        "daemons": (partial(_daemons, settings), ""),
    }


def _metadata() -> Iterator[Finding]:
    ImdsClient().instance_id()
    yield from ()


def _queue(settings: Settings) -> Iterator[Finding]:
    sqs = sqs_client(settings.cluster.region, read_seconds=10, attempts=2)
    queue_url(sqs, settings.cluster.queue.rpartition("/")[2])
    yield from ()


def _names(adapters: Adapters) -> Iterator[Finding]:
    yield from check_names({socket.gethostname(): None})
    if master := adapters.scheduler.discovered_config().master:
        yield from check_names({master: None})


def _daemons(settings: Settings) -> Iterator[Finding]:
    daemon, running = BACKENDS[settings.cluster.scheduler].processes.daemon, processes_by_name()
    if "nodewatcher" not in running:
        text = "nodewatcher is not running, so logins and AWS's notices here go unseen"
        yield Finding("no_watcher", text, "run: systemctl start nodewatcher", fatal=False)
    if daemon not in running:
        fix = (
            "see nodewatcher's log"
            if settings.node.start_command
            else "set start_command in [node]"
        )
        yield Finding("no_daemon", f"{daemon} is not running", fix)
