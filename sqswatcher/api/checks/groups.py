"""The Auto Scaling groups: whose they are, and what else would scale them."""

from collections.abc import Iterator

from nodecore.aws import aws_errors
from schedulers.checks import Finding
from sqswatcher.reconcile.adapters import Adapters


def check_groups(adapters: Adapters) -> Iterator[Finding]:
    listing = adapters.groups.read()
    for why in listing.group_errors:
        yield Finding("group_not_ours", why, "correct the pool's group, or tag it if it is ours")
    for pool, group in listing.ours.items():
        name = group["AutoScalingGroupName"]
        suspended = {each["ProcessName"] for each in group.get("SuspendedProcesses", [])}
        processes = f"--auto-scaling-group-name {name} --scaling-processes"
        if "AZRebalance" not in suspended:
            text = f"AZRebalance may terminate busy nodes of {name} when it spans zones"
            fix = f"run: aws autoscaling suspend-processes {processes} AZRebalance"
            yield Finding("az_rebalance", text, fix, fatal=len(group["AvailabilityZones"]) > 1)
        if "Launch" in suspended:
            fix = f"run `nodectl resume`, or: aws autoscaling resume-processes {processes} Launch"
            yield Finding("launch_suspended", f"{name} cannot launch", fix, fatal=False)
        if adapters.settings.pools[pool].scale_up:
            adapters.instance_types.of_group(group)
        yield from _rivals(adapters, name, fatal=adapters.settings.pools[pool].scale_up)
        yield from _hooks(adapters, pool, name)


def _rivals(adapters: Adapters, group: str, *, fatal: bool) -> Iterator[Finding]:
    client = adapters.clients.autoscaling
    with aws_errors(f"read the scaling policies of {group}"):
        policies = client.describe_policies(AutoScalingGroupName=group)["ScalingPolicies"]
        scheduled = client.describe_scheduled_actions(AutoScalingGroupName=group)
    rivals = [policy["PolicyName"] for policy in policies if policy.get("Enabled", True)]
    rivals += [
        action["ScheduledActionName"]
        for action in scheduled["ScheduledUpdateGroupActions"]
        if "DesiredCapacity" in action
    ]
    if rivals:
        text = f"the desired capacity of {group} is also set by {', '.join(rivals)}"
        yield Finding(
            "rival_policy", text, "delete those; a schedule may set MinSize instead", fatal
        )


def _hooks(adapters: Adapters, pool: str, group: str) -> Iterator[Finding]:
    hooks, wanted = adapters.groups.hooks(pool), adapters.settings.pools[pool].lifecycle_hook
    if hooks.undecided:
        text = f"{group} has the terminating hooks {' and '.join(hooks.undecided)}"
        yield Finding("hook_unclear", text, f"name ours as lifecycle_hook in [pool:{pool}]")
    elif not hooks.ours:
        text = f"{group} has no terminating hook {wanted or 'of ours'}, so AWS can end busy nodes"
        yield Finding("no_hook", text, "deploy the template from `nodectl init`", fatal=False)
