"""What limits a group's launches: a suspended process, or EC2 being out of capacity."""

from datetime import UTC, datetime

from tests.lab.replies import autoscaling_reply, error

NO_CAPACITY = "We currently do not have sufficient capacity in the Availability Zone you requested"


class Launches:
    def __init__(self, groups):
        self._groups = groups
        self._activities = {}
        self.available = {}
        """By group: how many members EC2 has capacity for."""

    def govern(self, name):
        group, activities = self._groups[name], self._activities.setdefault(name, [])
        launch = group.replace_autoscaling_group_instances

        def launch_if_possible(count, *arguments):
            if any(each["ProcessName"] == "Launch" for each in group.suspended_processes):
                return
            free = max(0, self.available.get(name, 1 << 30) - len(group.instance_states))
            activity = {"StartTime": datetime.now(UTC).isoformat(), "StatusCode": "Successful"}
            if count > free:
                activity |= {"StatusCode": "Failed", "StatusMessage": NO_CAPACITY}
            activities.insert(0, activity)
            if free:
                launch(min(count, free), *arguments)

        group.replace_autoscaling_group_instances = launch_if_possible

    def serve(self, call):
        """Returns a response, or None to let moto handle the call."""
        group = self._groups.get(call.parameters.get("AutoScalingGroupName"))
        if call.action == "DescribeScalingActivities":
            return autoscaling_reply(call.action, {"Activities": self._activities[group.name]})
        if call.action == "SetDesiredCapacity":
            desired = int(call.parameters["DesiredCapacity"])
            if not group.min_size <= desired <= group.max_size:
                return error("ValidationError", "New SetDesiredCapacity value is out of bounds")
        if call.action == "ResumeProcesses":
            group.suspended_processes = []
            group.set_desired_capacity(group.desired_capacity)
        return None
