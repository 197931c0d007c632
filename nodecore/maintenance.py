"""Which of AWS's scheduled events end an instance's jobs.

Maintenance of the network or the power supply leaves them running.
"""


def ec2_event_ends_jobs(code: str | None) -> bool:
    """For the codes that EC2's status checks and the metadata service give."""
    return code != "system-maintenance"


def health_event_ends_jobs(type_code: str) -> bool:
    """For AWS Health's codes, such as AWS_EC2_INSTANCE_STOP_SCHEDULED."""
    return any(word in type_code for word in ("REBOOT", "STOP", "RETIREMENT", "TERMINAT"))
