"""Reads EC2 and Auto Scaling into one view. Any failure fails the whole read."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import boto3

from nodecore.aws import AwsError, aws_errors, limits
from nodecore.settings import Settings
from schedulers.values import is_host_name
from sqswatcher.adapters.awstime import aws_now
from sqswatcher.rules.world import Cloud, Group, Instance, Member

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef
    from mypy_boto3_ec2.type_defs import InstanceTypeDef

CLUSTER_TAG = "nodectl:cluster"
GROUP_TAG = "aws:autoscaling:groupName"
FILTER_VALUES = 200


def chunks(values: Collection[str], size: int) -> Iterator[list[str]]:
    ordered = sorted(values)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


class CloudReader:
    def __init__(self, settings: Settings, session: boto3.Session) -> None:
        self._cluster = settings.cluster.name
        self._pools = {pool.group: name for name, pool in settings.pools.items()}
        config = limits(read_seconds=20, attempts=3)
        with aws_errors("set up AWS clients"):
            self._autoscaling = session.client("autoscaling", config=config)
            self._ec2 = session.client("ec2", config=config)
        self._vpc_of_subnet: dict[str, str] = {}
        self._cpus_of_type: dict[str, tuple[int, int]] = {}

    def read(self, known: Collection[str]) -> Cloud:
        """`known` are instances to ask for by id, should the listings leave them out."""
        with aws_errors("read the Auto Scaling groups"):
            described, clock_lag = self._describe_groups()
        disowned = {name: why for name in self._pools if (why := self._disown(name, described))}
        ours = {self._pools[n]: group for n, group in described.items() if n not in disowned}
        members = {
            entry["InstanceId"]: Member(
                pool,
                entry["LifecycleState"],
                entry["ProtectedFromScaleIn"],
                int(entry.get("WeightedCapacity") or 1),
            )
            for pool, group in ours.items()
            for entry in group.get("Instances", [])
        }
        with aws_errors("read the EC2 instances"):
            listed = self._describe_instances(list(ours.values()), {*known, *members})
        instances = {}
        for instance_id, raw in listed.items():
            instance = self._instance(raw, ours.keys())
            if instance_id in members and instance.vcpus is None:
                instance = self._with_cpus(instance, raw["InstanceType"])
            instances[instance_id] = instance
        groups = {pool: Group(g["MinSize"], g["DesiredCapacity"]) for pool, g in ours.items()}
        return Cloud(groups, members, instances, tuple(disowned.values()), clock_lag)

    def _describe_groups(self) -> tuple[dict[str, "AutoScalingGroupTypeDef"], float]:
        paginator = self._autoscaling.get_paginator("describe_auto_scaling_groups")
        groups: dict[str, AutoScalingGroupTypeDef] = {}
        lag = 0.0
        for page in paginator.paginate(AutoScalingGroupNames=list(self._pools)):
            groups |= {group["AutoScalingGroupName"]: group for group in page["AutoScalingGroups"]}
            lag = aws_now(page) - time.time()
        # AWS's time comes rounded down to the second.
        return groups, lag + 1 if lag > 0 else 0

    def _disown(self, name: str, described: Mapping[str, "AutoScalingGroupTypeDef"]) -> str | None:
        if name not in described:
            return f"the Auto Scaling group {name} of [pool:{self._pools[name]}] does not exist"
        tags = {tag["Key"]: tag.get("Value") for tag in described[name].get("Tags", [])}
        if CLUSTER_TAG not in tags:
            return f"the group {name} is not marked as ours; tag it {CLUSTER_TAG}={self._cluster}"
        if tags[CLUSTER_TAG] != self._cluster:
            return (
                f"the group {name} belongs to cluster {tags[CLUSTER_TAG]},"
                f" but the settings are for cluster {self._cluster}"
            )
        return None

    def _describe_instances(
        self, groups: Sequence["AutoScalingGroupTypeDef"], wanted: set[str]
    ) -> dict[str, "InstanceTypeDef"]:
        # Where our VPC is unknown, any instance in the region may be the holder of a name.
        vpcs = self._vpcs(groups)
        found = self._list({"vpc-id": vpcs} if vpcs else {})
        if groups:
            # A terminated instance has left both its VPC and its group, but keeps its tags.
            names = [group["AutoScalingGroupName"] for group in groups]
            found |= self._list({f"tag:{GROUP_TAG}": names, "instance-state-name": ["terminated"]})
        # A filter, since one unknown id in InstanceIds would fail the call.
        for ids in chunks(wanted - found.keys(), FILTER_VALUES):
            found |= self._list({"instance-id": ids})
        return found

    def _list(self, filters: Mapping[str, Sequence[str]]) -> dict[str, "InstanceTypeDef"]:
        pages = self._ec2.get_paginator("describe_instances").paginate(
            Filters=[{"Name": name, "Values": values} for name, values in filters.items()],
            PaginationConfig={"PageSize": 1000},
        )
        return {
            instance["InstanceId"]: instance
            for page in pages
            for reservation in page["Reservations"]
            for instance in reservation["Instances"]
        }

    def _vpcs(self, groups: Sequence["AutoScalingGroupTypeDef"]) -> list[str]:
        listed = [group.get("VPCZoneIdentifier", "").replace(",", " ").split() for group in groups]
        subnets = {subnet for subnets in listed for subnet in subnets}
        if not all(listed):
            return []
        if new := sorted(subnets - self._vpc_of_subnet.keys()):
            reply = self._ec2.describe_subnets(Filters=[{"Name": "subnet-id", "Values": new}])
            self._vpc_of_subnet |= {each["SubnetId"]: each["VpcId"] for each in reply["Subnets"]}
        return sorted({vpc for subnet, vpc in self._vpc_of_subnet.items() if subnet in subnets})

    def _instance(self, raw: "InstanceTypeDef", our_pools: Collection[str]) -> Instance:
        tags = {tag["Key"]: tag.get("Value", "") for tag in raw.get("Tags", [])}
        pool = self._pools.get(tags.get(GROUP_TAG, ""))
        name, cpu = raw.get("PrivateDnsName", ""), raw.get("CpuOptions", {})
        return Instance(
            id=raw["InstanceId"],
            state=raw["State"]["Name"],
            launched_at=float(int(raw["LaunchTime"].timestamp())),
            name=name if is_host_name(name) else None,
            address=raw.get("PrivateIpAddress") or None,
            vcpus=cpu.get("CoreCount", 0) * cpu.get("ThreadsPerCore", 1) or None,
            cores=cpu.get("CoreCount") or None,
            pool=pool if pool in our_pools else None,
        )

    def _with_cpus(self, instance: Instance, kind: str) -> Instance:
        """Fall back on its type's CPUs. Without them it cannot join, but it can still be reaped."""
        if kind not in self._cpus_of_type:
            with contextlib.suppress(AwsError), aws_errors("read the instance types"):
                reply = self._ec2.describe_instance_types(InstanceTypes=[kind])  # type: ignore[list-item]
                for described in reply["InstanceTypes"]:
                    cpu = described["VCpuInfo"]
                    vcpus = cpu["DefaultVCpus"]
                    self._cpus_of_type[kind] = vcpus, cpu.get("DefaultCores", vcpus)
        if kind not in self._cpus_of_type:
            return instance
        vcpus, cores = self._cpus_of_type[kind]
        return replace(instance, vcpus=vcpus, cores=cores)
