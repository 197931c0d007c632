"""Terminating lifecycle hooks, which moto stores but does not run."""

import time

from tests.lab.replies import autoscaling_reply, error

TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"
OUR_QUEUE = "arn:aws:sqs:us-west-2:123456789012:demo-events"


class Hooks:
    """Timeouts may be far shorter than the 30 s that AWS requires."""

    def __init__(self, finish):
        self._finish = finish
        self._defined = {}
        self._deadlines = {}
        self.outcomes = {}
        """By instance and hook name: "completed" or "timed out"."""

    def define(self, name, timeout, target=OUR_QUEUE, transition=TERMINATING):
        self._defined[name] = {
            "LifecycleHookName": name,
            "LifecycleTransition": transition,
            "NotificationTargetARN": target,
            "HeartbeatTimeout": timeout,
            "GlobalTimeout": min(48 * 3600, 100 * timeout),
        }

    def hold(self, instance_id):
        """Returns the hooks that now hold the instance."""
        hooks = [h for h in self._defined.values() if h["LifecycleTransition"] == TERMINATING]
        for hook in hooks:
            self._extend(instance_id, hook["LifecycleHookName"])
        return hooks

    def expire(self):
        for key, deadline in list(self._deadlines.items()):
            if time.monotonic() > deadline:
                self._end(key, "timed out")

    def serve(self, call):
        """None if the call is about something else."""
        if call.action == "DescribeLifecycleHooks":
            return autoscaling_reply(call.action, {"LifecycleHooks": list(self._defined.values())})
        if call.action not in ("RecordLifecycleActionHeartbeat", "CompleteLifecycleAction"):
            return None
        key = call.parameters["InstanceId"], call.parameters["LifecycleHookName"]
        if key not in self._deadlines:
            return error("ValidationError", f"No active Lifecycle Action found with {key[0]}")
        if call.action == "CompleteLifecycleAction":
            self._end(key, "completed")
        else:
            self._extend(*key)
        return autoscaling_reply(call.action, {})

    def _extend(self, instance_id, name):
        timeout = self._defined[name]["HeartbeatTimeout"]
        self._deadlines[instance_id, name] = time.monotonic() + timeout

    def _end(self, key, outcome):
        del self._deadlines[key]
        self.outcomes[key] = outcome
        if not any(instance_id == key[0] for instance_id, _ in self._deadlines):
            self._finish(key[0])
