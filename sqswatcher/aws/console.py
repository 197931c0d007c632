"""Fetches an instance's console output."""

from nodecore.aws import AwsError, aws_errors
from nodecore.text import printable_lines
from sqswatcher.aws.clients import AwsClients

KEPT_CHARACTERS = 16384


def read_console(clients: AwsClients, instance_id: str) -> str:
    """Return the last KEPT_CHARACTERS of the output."""

    def read(*, latest: bool) -> str:
        with aws_errors(f"read the console of {instance_id}"):
            reply = clients.ec2.get_console_output(InstanceId=instance_id, Latest=latest)
        return printable_lines(reply.get("Output", "")[-KEPT_CHARACTERS:])

    try:
        return read(latest=True)
    except AwsError:
        # Older instance types offer only the output that was buffered at boot.
        return read(latest=False)
