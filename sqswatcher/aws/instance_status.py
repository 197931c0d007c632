"""Reads EC2's status checks and scheduled events."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from nodecore.aws import aws_errors
from nodecore.maintenance import ec2_event_ends_jobs
from sqswatcher.aws.clients import AwsClients
from sqswatcher.aws.server_time import aws_now
from sqswatcher.model.cloud import InstanceStatus
from sqswatcher.model.drain import DrainCause
from sqswatcher.model.interruption import OVERRUN_SECONDS, InterruptionNotice

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import InstanceStatusEventTypeDef, InstanceStatusTypeDef


def read_instance_statuses(
    clients: AwsClients, wanted: Collection[str], clock: Callable[[], float]
) -> dict[str, InstanceStatus]:
    """The whole region is listed: asking by id takes 100 at a time, and fails if one is gone."""
    found = {}
    with aws_errors("read EC2's status checks"):
        paginator = clients.ec2.get_paginator("describe_instance_status")
        for page in paginator.paginate(PaginationConfig={"PageSize": 1000}):
            shift = clock() - aws_now(page)
            for status in page["InstanceStatuses"]:
                if status["InstanceId"] in wanted:
                    found[status["InstanceId"]] = _status(status, shift)
    return {
        key: status_check for key, status_check in found.items() if status_check != InstanceStatus()
    }


def _status(status: "InstanceStatusTypeDef", shift: float) -> InstanceStatus:
    checks = status.get("InstanceStatus", {}), status.get("SystemStatus", {})
    events = [event for event in status.get("Events", []) if "NotBefore" in event]
    return InstanceStatus(
        impaired=any(check.get("Status") == "impaired" for check in checks),
        events=tuple(_notice(status["InstanceId"], event, shift) for event in events),
    )


def _notice(
    instance_id: str, event: "InstanceStatusEventTypeDef", shift: float
) -> InterruptionNotice:
    start = event["NotBefore"].timestamp()
    end = event.get("NotAfter", event["NotBefore"]).timestamp()
    return InterruptionNotice(
        instance_id,
        DrainCause.MAINTENANCE,
        event.get("InstanceEventId", ""),
        issued_at=0,
        deadline=start + shift if ec2_event_ends_jobs(event.get("Code")) else None,
        expires_at=max(end, start + OVERRUN_SECONDS[DrainCause.MAINTENANCE]) + shift,
        # An event stays listed for days after it is over, with only this to show it.
        cancelled=event.get("Description", "").startswith(("[Canceled]", "[Completed]")),
    )
