"""Puts together the adapters that a pass works with."""

from dataclasses import dataclass
from functools import cached_property

import boto3

from nodecore.aws import aws_errors
from nodecore.errors import SettingsError
from nodecore.settings import Settings
from schedulers.backends import connect
from schedulers.protocol import Scheduler
from schedulers.values import Location, SchedulerError, Tuning
from sqswatcher.adapters.cloud import CloudReader
from sqswatcher.adapters.network import Network
from sqswatcher.adapters.scaling import Scaling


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
    def cloud(self) -> CloudReader:
        return CloudReader(self.settings, self._session)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling(self._session)

    @cached_property
    def network(self) -> Network:
        return Network()

    @cached_property
    def _session(self) -> boto3.Session:
        with aws_errors("set up an AWS session"):
            return boto3.Session(region_name=self.settings.cluster.region)
