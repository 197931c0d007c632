"""The running watcher: one job samples and tends the scheduler's daemon, one thread reports."""

import time

from nodecore.daemon import Daemon
from nodecore.settings import Settings
from nodewatcher.metadata import Metadata
from nodewatcher.reporter import Reporter
from nodewatcher.sampling import processes_by_name, take_sample
from nodewatcher.starter import Starter
from schedulers.processes import PROCESS_NAMES

SAMPLE_SECONDS = 1


def watch(settings: Settings) -> None:
    names = PROCESS_NAMES[settings.cluster.scheduler]
    metadata = Metadata()
    starter = Starter(settings.node.start_command, names.daemon)
    reporter = Reporter(settings, metadata)

    def look() -> None:
        processes = processes_by_name()
        reporter.note(take_sample(processes, names, settings.node.hold_file))
        starter.tend(running=names.daemon in processes, now=time.monotonic())

    daemon = Daemon()
    daemon.every(SAMPLE_SECONDS, "sampling", look)
    daemon.forever("reporting to the head", reporter.report)
    daemon.run()
