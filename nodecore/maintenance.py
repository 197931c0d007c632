"""Decides which of AWS's scheduled events kill an instance's jobs.

Network and power maintenance leave the jobs running.
"""


def ec2_event_ends_jobs(code: str | None) -> bool:
    """`code` is an event code from EC2's status checks or the metadata service."""
    return code != "system-maintenance"


def health_event_ends_jobs(type_code: str) -> bool:
    """`type_code` is an AWS Health event type, such as AWS_EC2_INSTANCE_STOP_SCHEDULED."""
    return any(word in type_code for word in ("REBOOT", "STOP", "RETIREMENT", "TERMINAT"))
