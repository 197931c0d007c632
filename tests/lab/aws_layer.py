"""moto's server behind a thin layer that adds what it lacks, records calls and injects faults."""

import io
import os
import re
import threading
import time
from dataclasses import dataclass
from xml.etree import ElementTree

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"  # read on import; saves a second for each lab

from moto.autoscaling.models import autoscaling_backends
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from moto.sqs.models import sqs_backends
from werkzeug import Request, Response

from tests.lab.network import ec2_name

REGION = "us-west-2"
TERMINATE = "TerminateInstanceInAutoScalingGroup"

_moto = DomainDispatcherApplication(create_backend_app)


@dataclass(frozen=True)
class Call:
    service: str
    action: str
    parameters: dict
    at: float


def error(code, message, status=400):
    """An error as Auto Scaling words it. EC2's clients read it too."""
    detail = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(f"<ErrorResponse>{detail}<Errors>{detail}</Errors></ErrorResponse>", status)


class Layer:
    def __init__(self):
        for backends in (ec2_backends, autoscaling_backends, sqs_backends):
            backends[DEFAULT_ACCOUNT_ID][REGION].reset()
        self.ec2 = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        self.group_backend = autoscaling_backends[DEFAULT_ACCOUNT_ID][REGION]
        self.groups = self.group_backend.autoscaling_groups
        self.lock = threading.RLock()
        self.calls = []
        """Those made by the product."""
        self.faults = {}
        """By action or service: a function of (call, proceed) that returns the response."""
        self.unlisted = set()
        self.addressless = set()
        self.shown_state = {}
        self.after_change = lambda: None

    @Request.application
    def for_product(self, request):
        call = _call(request)
        self.calls.append(call)
        fault = self.faults.get(call.action) or self.faults.get(call.service)
        if fault:
            return fault(call, lambda: self._serve(request, call))
        return self._serve(request, call)

    @Request.application
    def for_tests(self, request):
        return self._serve(request, _call(request))

    def made(self, action):
        return [call for call in self.calls if call.action == action]

    def _serve(self, request, call):
        if call.service == "sqs":
            return _forward(request)
        with self.lock:
            if call.action == TERMINATE and (refusal := self._refuse_termination(call.parameters)):
                return refusal
            response = _forward(request)
            if call.action == "DescribeInstances" and response.status_code == 200:
                response.set_data(self._as_ec2_would_list(response.get_data()))
            elif not call.action.startswith("Describe"):
                self.after_change()
            return response

    def _refuse_termination(self, parameters):
        for group in self.groups.values():
            if parameters["InstanceId"] in [state.instance.id for state in group.instance_states]:
                lowering = parameters["ShouldDecrementDesiredCapacity"] == "true"
                if lowering and group.desired_capacity <= group.min_size:
                    return error(
                        "ValidationError", "This would violate group's min size constraint"
                    )
                return None
        return error("ValidationError", "Instance Id not found - No managed instance found")

    def _as_ec2_would_list(self, body):
        root = ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", body))
        for instances in root.iter("instancesSet"):
            for item in list(instances):
                instance_id, state = item.findtext("instanceId"), item.find("instanceState/name")
                state.text = self.shown_state.get(instance_id, state.text)
                if instance_id in self.unlisted:
                    instances.remove(item)
                elif state.text == "terminated" or instance_id in self.addressless:
                    item.find("privateDnsName").text = ""
                    item.remove(item.find("privateIpAddress"))
                else:
                    item.find("privateDnsName").text = ec2_name(item.findtext("privateIpAddress"))
        return ElementTree.tostring(root)


def _call(request):
    request.get_data(cache=True)
    service = re.search(r"/([\w-]+)/aws4_request", request.headers["Authorization"])[1]
    if target := request.headers.get("X-Amz-Target"):
        return Call(service, target.split(".")[1], request.get_json(force=True), time.monotonic())
    return Call(service, request.form["Action"], request.form.to_dict(), time.monotonic())


def _forward(request):
    environ = request.environ | {"wsgi.input": io.BytesIO(request.get_data())}
    response = Response.from_app(_moto, environ, buffered=True)
    response.headers.remove("Date")  # the server adds its own
    return response
