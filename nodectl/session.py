"""The cluster and the output that one run of `nodectl` uses."""

from pathlib import Path

from nodecore.settings import load_settings
from nodectl.output import Output
from sqswatcher.api.cluster import Cluster


class Session:
    def __init__(self, config: Path, *, as_json: bool, dry_run: bool) -> None:
        settings = load_settings(config, head=True)
        self.dry_run = dry_run
        self.out = Output(settings.cluster.name, as_json=as_json)
        self.cluster = Cluster(settings, dry_run=dry_run, warn=self.out.warn)
