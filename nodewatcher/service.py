"""nodewatcher's loops: sample the node, start the scheduler's daemon, poll for notices, report."""

import contextlib
import time
from pathlib import Path

from nodecore.daemon import Daemon
from nodecore.settings import NodeSettings, Settings
from nodewatcher.daemon_starter import DaemonStarter
from nodewatcher.imds import ImdsClient
from nodewatcher.interruptions import InterruptionPoller
from nodewatcher.reporter import Reporter
from nodewatcher.sampling import processes_by_name, take_sample
from schedulers.registry import BACKENDS

SAMPLE_SECONDS = 1
POLL_SECONDS = 2
HUNG_SECONDS = 120


def watch(settings: Settings) -> None:
    names = BACKENDS[settings.cluster.scheduler].processes
    metadata = ImdsClient()
    if settings.node.hold_file == NodeSettings().hold_file:
        _make_world_writable(settings.node.hold_file.parent)
    starter = DaemonStarter(settings.node.start_command, names.daemon)
    reporter = Reporter(settings, metadata)
    poller = InterruptionPoller(metadata, reporter.set_deadlines)

    def sample() -> None:
        processes = processes_by_name()
        if poller.may_join:
            starter.ensure_running(running=names.daemon in processes, now=time.monotonic())
        latest = take_sample(processes, names, settings.node.hold_file)
        reporter.set_sample(latest, starter.problem)

    daemon = Daemon()
    daemon.every(POLL_SECONDS, "reading AWS's notices", poller.poll)
    daemon.every(SAMPLE_SECONDS, "sampling", sample)
    daemon.forever("reporting to the head", reporter.report)
    daemon.watchdog("sampling", HUNG_SECONDS)
    daemon.run()


def _make_world_writable(folder: Path) -> None:
    """Let any user create the hold file. This may fail if nodewatcher does not run as root."""
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o1777)
