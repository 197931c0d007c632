"""The running watcher: it samples, tends the scheduler's daemon, looks out for AWS, and reports."""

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
        _open_to_all(settings.node.hold_file.parent)
    starter = DaemonStarter(settings.node.start_command, names.daemon)
    reporter = Reporter(settings, metadata)
    lookout = InterruptionPoller(metadata, reporter.warn)

    def sample() -> None:
        processes = processes_by_name()
        if lookout.may_join:
            starter.ensure_running(running=names.daemon in processes, now=time.monotonic())
        reporter.note(take_sample(processes, names, settings.node.hold_file), starter.problem)

    daemon = Daemon()
    daemon.every(POLL_SECONDS, "reading AWS's notices", lookout.poll)
    daemon.every(SAMPLE_SECONDS, "sampling", sample)
    daemon.forever("reporting to the head", reporter.report)
    daemon.watchdog("sampling", HUNG_SECONDS)
    daemon.run()


def _open_to_all(folder: Path) -> None:
    """So that any user can create the hold file. A watcher that is not root may be unable to."""
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o1777)
