"""EC2 and Auto Scaling in this process, behind the calls that the real adapters make."""

from datetime import UTC, datetime
from email.utils import formatdate
from types import SimpleNamespace

from botocore.exceptions import ClientError, ReadTimeoutError

from sqswatcher.adapters.cloud import GROUP_TAG
from sqswatcher.adapters.groups import TERMINATING

GROUP = "demo-compute"
HOOK_SECONDS = 120
STALE_SECONDS = 4
LISTED_SECONDS = 300
"""For how long a terminated instance is."""


def _error(code, message=""):
    body = {
        "Error": {"Code": code, "Message": message},
        "ResponseMetadata": {"HTTPStatusCode": 400},
    }
    return ClientError(body, "call")


def _failure(took_effect):
    return ReadTimeoutError(endpoint_url="aws") if took_effect else _error("Throttling")


class Group:
    def __init__(self, minimum=0, maximum=8, hook=False):
        self.minimum, self.maximum, self.desired = minimum, maximum, minimum
        self.hook = hook
        self.suspended = False
        self.members = {}
        """Each machine's lifecycle state."""
        self.protected = set()
        self.hooked_until = {}

    @property
    def in_service(self):
        return [machine for machine, state in self.members.items() if state == "InService"]


class Aws:
    """It stands in for `Clients`, and for each client."""

    def __init__(self, universe):
        self._universe = universe
        self._clock = universe.clock
        self._group = universe.group
        self._views = []
        self.ec2 = self.autoscaling = self.autoscaling_once = self
        self.unlisted_until = {}

    def remember(self):
        """Keep the present state, for stale reads to return."""
        views = self._views
        while len(views) > 1 and views[1][0] < self._clock.now - STALE_SECONDS:
            del views[0]
        group = self._group
        members = [(m.id, state, m in group.protected) for m, state in group.members.items()]
        machines = [(m, m.state, m.launched_at) for m in self._universe.machines if m.id]
        views.append((self._clock.now, (group.desired, group.suspended, members), machines))

    def get_paginator(self, name):
        return SimpleNamespace(paginate=lambda **asked: [self._read(name, **asked)])

    def _read(self, name, **asked):
        with self._universe.call(name, _failure):
            self.remember()
            view = self._views[0 if self._universe.chance("stale") else -1]
            headers = {"HTTPHeaders": {"date": formatdate(self._clock.now, usegmt=True)}}
            return getattr(self, f"_{name}")(view, **asked) | {"ResponseMetadata": headers}

    def _describe_auto_scaling_groups(self, view, **_):
        desired, suspended, members = view[1]
        group = {
            "AutoScalingGroupName": GROUP,
            "LaunchConfigurationName": GROUP,
            "Tags": [{"Key": "nodectl:cluster", "Value": "demo"}],
            "MinSize": self._group.minimum,
            "MaxSize": self._group.maximum,
            "DesiredCapacity": desired,
            "SuspendedProcesses": [{"ProcessName": "Launch"}] * suspended,
            "Instances": [
                {"InstanceId": key, "LifecycleState": state, "ProtectedFromScaleIn": protected}
                for key, state, protected in members
            ],
        }
        return {"AutoScalingGroups": [group]}

    def _describe_instances(self, view, **asked):
        filters = {each["Name"]: each["Values"] for each in asked["Filters"]}
        listed = []
        for machine, state, launched_at in view[2]:
            over = state == "terminated"
            forgotten = over and self._clock.now > machine.ends_at + LISTED_SECONDS
            if forgotten or self._clock.now < self.unlisted_until.get(machine, 0):
                continue
            if "instance-state-name" in filters and not (over and machine.ours):
                continue
            if "instance-id" not in filters or machine.id in filters["instance-id"]:
                listed.append(_instance(machine, state, launched_at))
        return {"Reservations": [{"Instances": listed}]}

    def _describe_instance_status(self, view, **_):
        cut_off = [
            m for m, state, _ in view[2] if state == "running" and not m.linked and m.impaired
        ]
        check = {"InstanceStatus": {"Status": "impaired"}}
        return {"InstanceStatuses": [{"InstanceId": m.id, **check} for m in cut_off]}

    def describe_instance_types(self, **_):
        sizes = {"VCpuInfo": {"DefaultVCpus": 4}, "MemoryInfo": {"SizeInMiB": 8192}}
        return {"InstanceTypes": [{"InstanceType": "c5.xlarge", **sizes}]}

    def describe_launch_configurations(self, **_):
        return {"LaunchConfigurations": [{"InstanceType": "c5.xlarge"}]}

    def describe_scaling_activities(self, **_):
        return {"Activities": []}

    def describe_lifecycle_hooks(self, **_):
        hook = {"LifecycleHookName": "drain", "LifecycleTransition": TERMINATING}
        return {"LifecycleHooks": [hook | {"HeartbeatTimeout": HOOK_SECONDS}] * self._group.hook}

    def get_console_output(self, **_):
        return {"Output": "no such package"}

    def terminate_instance_in_auto_scaling_group(self, **call):
        group, lowering = self._group, call["ShouldDecrementDesiredCapacity"]
        with self._universe.call("terminate", _failure):
            machine = self._member(call["InstanceId"], "No managed instance found")
            if lowering and group.desired <= group.minimum:
                raise _error("ValidationError", "This would violate group's min size constraint")
            if lowering:  # AWS does not say whether a repeat lowers it again, so here it does
                self._universe.promises.decrementing(machine)
                group.desired -= 1
            if not group.hook:
                self._universe.promises.ending(machine, asked=machine.asked)
            self._universe.remove(machine)

    def record_lifecycle_action_heartbeat(self, **call):
        with self._universe.call("heartbeat", _failure):
            self._group.hooked_until[self._hooked(call)] = self._clock.now + HOOK_SECONDS

    def complete_lifecycle_action(self, **call):
        with self._universe.call("complete", _failure):
            machine = self._hooked(call)
            if machine.state == "running":
                self._universe.promises.ending(machine, asked=True)
            self._universe.shut_down(machine)

    def set_instance_protection(self, **call):
        with self._universe.call("protect", _failure):
            self._group.protected |= {m for m in self._group.members if m.id in call["InstanceIds"]}

    def set_desired_capacity(self, **call):
        group, desired = self._group, call["DesiredCapacity"]
        with self._universe.call("set desired", _failure):
            if not group.minimum <= desired <= group.maximum:
                raise _error("ValidationError", "out of bounds")
            group.desired = desired

    def suspend_processes(self, **_):
        with self._universe.call("suspend", _failure):
            self._group.suspended = True

    def resume_processes(self, **_):
        with self._universe.call("resume", _failure):
            self._group.suspended = False

    def _member(self, instance_id, otherwise, among=None):
        for machine in self._group.members if among is None else among:
            if machine.id == instance_id:
                return machine
        raise _error("ValidationError", otherwise)

    def _hooked(self, call):
        otherwise = "No active Lifecycle Action found"
        return self._member(call["InstanceId"], otherwise, self._group.hooked_until)


def _instance(machine, state, launched_at):
    names = {"PrivateDnsName": machine.name, "PrivateIpAddress": machine.address}
    return {
        "InstanceId": machine.id,
        "InstanceType": "c5.xlarge",
        "State": {"Name": state},
        "LaunchTime": datetime.fromtimestamp(launched_at, UTC),
        "Tags": [{"Key": GROUP_TAG, "Value": GROUP if machine.ours else "another"}],
        **({} if state == "terminated" else names),
    }
