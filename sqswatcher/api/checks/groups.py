"""Checks each Auto Scaling group's tag, processes, scaling policies and lifecycle hooks."""

from collections.abc import Iterator

from nodecore.aws import aws_errors
from schedulers.checks import Finding
from sqswatcher.reconcile.adapters import Adapters


def check_groups(adapters: Adapters) -> Iterator[Finding]:
    listing = adapters.groups.read()
    for error in listing.group_errors:
        fix = (
            "correct group in the pool's settings or, if the group belongs to this cluster,"
            f" tag it nodectl:cluster={adapters.settings.cluster.name}"
        )
        yield Finding("group_not_ours", error, fix)
    for pool, group in listing.managed.items():
        name = group["AutoScalingGroupName"]
        suspended = {each["ProcessName"] for each in group.get("SuspendedProcesses", [])}
        processes = f"--auto-scaling-group-name {name} --scaling-processes"
        if "AZRebalance" not in suspended:
            text = (
                f"AZRebalance is active in {name}, and can terminate busy nodes if the group"
                " spans Availability Zones"
            )
            fix = f"run: aws autoscaling suspend-processes {processes} AZRebalance"
            yield Finding("az_rebalance", text, fix, fatal=len(group["AvailabilityZones"]) > 1)
        if "Launch" in suspended:
            text = f"{name} cannot launch instances, because its Launch process is suspended"
            fix = f"run `nodectl resume`, or: aws autoscaling resume-processes {processes} Launch"
            yield Finding("launch_suspended", text, fix, fatal=False)
        if adapters.settings.pools[pool].scale_up:
            adapters.instance_types.of_group(group)  # Raises if the types cannot be read.
        yield from _competing_policies(adapters, name, fatal=adapters.settings.pools[pool].scale_up)
        yield from _hooks(adapters, pool, name)


def _competing_policies(adapters: Adapters, group: str, *, fatal: bool) -> Iterator[Finding]:
    client = adapters.clients.autoscaling
    with aws_errors(f"read the scaling policies of {group}"):
        policies = client.describe_policies(AutoScalingGroupName=group)["ScalingPolicies"]
        scheduled = client.describe_scheduled_actions(AutoScalingGroupName=group)
    names = [policy["PolicyName"] for policy in policies if policy.get("Enabled", True)]
    names += [
        action["ScheduledActionName"]
        for action in scheduled["ScheduledUpdateGroupActions"]
        if "DesiredCapacity" in action
    ]
    if names:
        text = f"the desired capacity of {group} is also set by {', '.join(names)}"
        fix = (
            "delete those scaling policies or scheduled actions; a schedule may set MinSize instead"
        )
        yield Finding("rival_policy", text, fix, fatal)


def _hooks(adapters: Adapters, pool: str, group: str) -> Iterator[Finding]:
    hooks, wanted = adapters.groups.hooks(pool), adapters.settings.pools[pool].lifecycle_hook
    if hooks.ambiguous:
        text = f"{group} has several terminating lifecycle hooks: {', '.join(hooks.ambiguous)}"
        fix = f"set lifecycle_hook in [pool:{pool}] to the one that nodectl should use"
        yield Finding("hook_unclear", text, fix)
    elif not hooks.managed:
        text = (
            f"{group} has no terminating lifecycle hook {wanted or 'for nodectl'},"
            " so Auto Scaling can terminate nodes that are running jobs"
        )
        fix = "deploy the CloudFormation template that `nodectl init` writes"
        yield Finding("no_hook", text, fix, fatal=False)
