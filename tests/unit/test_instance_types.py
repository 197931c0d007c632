"""Which instance types a group launches, read from the emulator."""

import pytest

from nodecore.aws import AwsError
from sqswatcher.aws.clients import AwsClients
from sqswatcher.aws.instance_types import InstanceTypeCatalog
from sqswatcher.model.cloud import InstanceSpec
from tests.lab.aws import Aws


@pytest.fixture
def spec_of(monkeypatch):
    aws = Aws()
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.ec2_api.meta.endpoint_url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    data = {"InstanceType": "c5.2xlarge", "CpuOptions": {"ThreadsPerCore": 1}}
    aws.ec2_api.create_launch_template(LaunchTemplateName="nodes", LaunchTemplateData=data)
    catalog = InstanceTypeCatalog(AwsClients("us-west-2"))
    yield lambda **group: catalog.of_group({"AutoScalingGroupName": "g", **group})
    aws.close()


def test_a_groups_instance_spec_is_the_minimum_over_its_instance_types(spec_of):
    template = {"LaunchTemplateName": "nodes", "Version": "$Latest"}

    def mixed(*overrides):
        policy = {"LaunchTemplateSpecification": template, "Overrides": list(overrides)}
        return spec_of(MixedInstancesPolicy={"LaunchTemplate": policy})

    assert spec_of(LaunchConfigurationName="demo-compute") == InstanceSpec(4, 2, 8192)
    assert spec_of(LaunchTemplate=template) == InstanceSpec(4, 4, 16384)
    gpu = {"InstanceType": "g4dn.xlarge", "WeightedCapacity": "2"}
    assert mixed(gpu) == InstanceSpec(2, 2, 16384, gpus=1, weight=2)
    assert mixed(gpu, {"InstanceType": "c5.xlarge"}) == InstanceSpec(2, 2, 8192)
    wanted = {"VCpuCount": {"Min": 16}, "MemoryMiB": {"Min": 4096}}
    assert mixed({"InstanceRequirements": wanted}) == InstanceSpec(16, 8, 4096)
    with pytest.raises(AwsError, match="lost does not exist"):
        spec_of(LaunchConfigurationName="lost")
