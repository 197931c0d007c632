"""Puts together the adapters that a pass works with."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from nodecore.errors import SettingsError
from nodecore.settings import Settings
from schedulers.backends import connect
from schedulers.backlog import Offer
from schedulers.protocol import Scheduler
from schedulers.values import Location, SchedulerError, Tuning
from sqswatcher.adapters.clients import Clients
from sqswatcher.adapters.cloud import CloudReader
from sqswatcher.adapters.groups import GroupReader
from sqswatcher.adapters.network import Network
from sqswatcher.adapters.scaling import Scaling
from sqswatcher.adapters.shapes import ShapeReader

if TYPE_CHECKING:
    from sqswatcher.adapters.ssh import Ssh


@dataclass
class Surroundings:
    """The world outside the ledger. Each part is made when first needed."""

    settings: Settings

    @cached_property
    def scheduler(self) -> Scheduler:
        cluster = self.settings.cluster
        where = Location(
            cluster.scheduler_bin, cluster.sge_root, cluster.sge_cell, cluster.slurm_conf
        )
        try:
            return connect(
                cluster.scheduler, where, Tuning(cluster.scheduler_timeout, cluster.fast_requeue)
            )
        except SchedulerError as error:
            raise SettingsError(f"{self.settings.path}: {error}") from None

    @cached_property
    def offers(self) -> dict[str, Offer]:
        return {
            name: Offer(pool.hostgroup, pool.queues, pool.partitions, pool.features)
            for name, pool in self.settings.pools.items()
        }

    @cached_property
    def clients(self) -> Clients:
        return Clients(self.settings.cluster.region)

    @cached_property
    def groups(self) -> GroupReader:
        return GroupReader(self.settings, self.clients)

    @cached_property
    def cloud(self) -> CloudReader:
        return CloudReader(self.settings, self.clients, self.groups, self.shapes)

    @cached_property
    def shapes(self) -> ShapeReader:
        return ShapeReader(self.clients)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling(self.clients)

    @cached_property
    def network(self) -> Network:
        return Network()

    @cached_property
    def ssh(self) -> "Ssh":
        # Imported here because paramiko is slow to load, and many sites do without it.
        from sqswatcher.adapters.ssh import Ssh

        return Ssh(self.settings.cluster)
