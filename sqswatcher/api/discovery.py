"""Looks up in AWS what `nodectl init` needs to know."""

from nodecore.aws import AwsError, aws_errors
from nodecore.errors import SettingsError
from sqswatcher.aws.clients import AwsClients


def find_group(stack: str, region: str) -> str:
    """Find a ParallelCluster 2 stack's Auto Scaling group by its tag; the files do not name it."""
    try:
        with aws_errors("list the Auto Scaling groups"):
            pages = AwsClients(region).autoscaling.get_paginator("describe_auto_scaling_groups")
            names = [
                group["AutoScalingGroupName"]
                for page in pages.paginate()
                for group in page["AutoScalingGroups"]
                if any(tag.get("Value") == stack for tag in group.get("Tags", []))
            ]
    except AwsError as error:
        raise SettingsError(f"{error}; give --group to name the cluster's group") from None
    if len(names) != 1:
        raise SettingsError(
            f"expected one Auto Scaling group with a tag whose value is {stack}, but found"
            f" {len(names)}; give --group to name the cluster's group"
        )
    return names[0]
