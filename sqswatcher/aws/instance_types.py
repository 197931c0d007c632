"""What an instance type has, and which types a group launches."""

import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nodecore.aws import AwsError, aws_errors
from sqswatcher.aws.clients import AwsClients, chunks
from sqswatcher.model.cloud import InstanceSpec

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

# A template's default or latest version can change without the group showing it.
FRESH_SECONDS = 300
TYPES_PER_CALL = 100
_SOURCES = ("LaunchConfigurationName", "LaunchTemplate", "MixedInstancesPolicy")

Fields = Mapping[str, Any]


class InstanceTypeCatalog:
    def __init__(self, clients: AwsClients) -> None:
        self._clients = clients
        self._types: dict[str, InstanceSpec] = {}
        self._groups: dict[str, tuple[float, InstanceSpec]] = {}

    def of_types(self, kinds: Collection[str]) -> Mapping[str, InstanceSpec]:
        with aws_errors("read the instance types"):
            for batch in chunks(set(kinds) - self._types.keys(), TYPES_PER_CALL):
                reply = self._clients.ec2.describe_instance_types(InstanceTypes=batch)  # type: ignore[arg-type]
                self._types |= {
                    each["InstanceType"]: _spec(each) for each in reply["InstanceTypes"]
                }
        return self._types

    def of_group(self, group: "AutoScalingGroupTypeDef") -> InstanceSpec:
        """Where it may launch any of several types, the least of each thing."""
        source = repr([group.get(key) for key in _SOURCES])
        read_at, spec = self._groups.get(source, (0, None))
        if spec is None or time.monotonic() > read_at + FRESH_SECONDS:
            with aws_errors(f"read what {group['AutoScalingGroupName']} launches"):
                specs = self._choices(group)
            spec = InstanceSpec(
                *map(min, zip(*(vars(each).values() for each in specs), strict=True))
            )
            self._groups[source] = time.monotonic(), spec
        return spec

    def _choices(self, group: Fields) -> list[InstanceSpec]:
        if name := group.get("LaunchConfigurationName"):
            autoscaling = self._clients.autoscaling
            reply = autoscaling.describe_launch_configurations(LaunchConfigurationNames=[name])
            return [self._launched(_only(reply["LaunchConfigurations"], name))]
        mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        template = self._template(
            group.get("LaunchTemplate") or mixed["LaunchTemplateSpecification"]
        )
        overrides = mixed.get("Overrides") or [{}]
        self.of_types([each["InstanceType"] for each in overrides if "InstanceType" in each])
        return [
            replace(
                self._launched({**template, **override}, "InstanceRequirements" in override),
                weight=int(override.get("WeightedCapacity") or 1),
            )
            for override in overrides
        ]

    def _template(self, which: Fields) -> Fields:
        key = "LaunchTemplateId" if "LaunchTemplateId" in which else "LaunchTemplateName"
        asked = {key: which[key], "Versions": [which.get("Version", "$Default")]}
        reply = self._clients.ec2.describe_launch_template_versions(**asked)
        data: Fields = _only(reply["LaunchTemplateVersions"], which[key])["LaunchTemplateData"]
        return data

    def _launched(self, launch: Fields, by_requirements: bool = False) -> InstanceSpec:
        kind = None if by_requirements else launch.get("InstanceType")
        if kind is None and (wanted := launch.get("InstanceRequirements")):
            vcpus, gpus = (
                wanted["VCpuCount"]["Min"],
                wanted.get("AcceleratorCount", {}).get("Min", 0),
            )
            return InstanceSpec(max(1, vcpus), max(1, vcpus // 2), wanted["MemoryMiB"]["Min"], gpus)
        spec = self.of_types([kind]).get(kind) if kind else None
        if spec is None:
            raise AwsError(f"EC2 does not describe the instance type {kind}")
        options = launch.get("CpuOptions", {})
        cores = options.get("CoreCount", spec.cores)
        threads = options.get("ThreadsPerCore", spec.vcpus // spec.cores)
        return replace(spec, vcpus=cores * threads, cores=cores)


def _only(found: Collection[Any], name: str) -> Fields:
    if not found:
        raise AwsError(f"the launch template or configuration {name} does not exist")
    first: Fields = next(iter(found))
    return first


def _spec(described: Fields) -> InstanceSpec:
    vcpus = described["VCpuInfo"]["DefaultVCpus"]
    return InstanceSpec(
        vcpus,
        cores=described["VCpuInfo"].get("DefaultCores", vcpus),
        memory=described["MemoryInfo"]["SizeInMiB"],
        gpus=sum(gpu.get("Count", 0) for gpu in described.get("GpuInfo", {}).get("Gpus", [])),
    )
