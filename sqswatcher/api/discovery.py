"""Finds what `nodectl init` needs to know from AWS."""

from nodecore.aws import AwsError, aws_errors
from nodecore.errors import SettingsError
from sqswatcher.aws.clients import AwsClients


def find_group(stack: str, region: str) -> str:
    """ParallelCluster 2's files do not name the group, but it is tagged with the stack's name."""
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
        raise SettingsError(f"give --group: {error}") from None
    if len(names) != 1:
        raise SettingsError(f"give --group: {len(names)} groups have a tag whose value is {stack}")
    return names[0]
