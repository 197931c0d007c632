"""The cluster's SQS queue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from nodecore.aws import AwsError, aws_errors, queue_url, sqs_client
from nodecore.errors import SettingsError
from nodecore.settings import ClusterSettings
from sqswatcher.aws.autoscaling.groups import CLUSTER_TAG
from sqswatcher.aws.server_time import aws_now

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

BATCH_SIZE = 10
LONG_POLL_SECONDS = 20


@dataclass(frozen=True)
class SqsMessage:
    message_id: str
    body: str
    age_seconds: float
    receipt: str
    stamp: float
    """When SQS received it, in epoch seconds."""
    sender: str


class SqsQueue:
    def __init__(self, cluster: ClusterSettings) -> None:
        self._cluster = cluster
        self._url = ""

    @cached_property
    def _sqs(self) -> "SQSClient":
        return sqs_client(self._cluster.region, read_seconds=LONG_POLL_SECONDS + 10, attempts=4)

    def verified_url(self) -> str:
        """Return the SQS queue's URL. Raises SettingsError if it belongs to another cluster."""
        if self._url:
            return self._url
        url = queue_url(self._sqs, self._cluster.queue)
        with aws_errors(f"read the tags of the SQS queue {self._cluster.queue}"):
            owner = self._sqs.list_queue_tags(QueueUrl=url).get("Tags", {}).get(CLUSTER_TAG)
        if owner not in (None, self._cluster.name):
            raise SettingsError(
                f"the SQS queue {self._cluster.queue} belongs to cluster {owner},"
                f" but the settings are for cluster {self._cluster.name}"
            )
        self._url = url
        return url

    def receive(self, wait_seconds: int) -> list[SqsMessage]:
        with aws_errors(f"receive from the SQS queue {self._cluster.queue}"):
            response = self._sqs.receive_message(
                QueueUrl=self.verified_url(),
                MaxNumberOfMessages=BATCH_SIZE,
                WaitTimeSeconds=wait_seconds,
                MessageSystemAttributeNames=["SentTimestamp", "SenderId"],
            )
        now = aws_now(response)
        messages = []
        for raw in response.get("Messages", []):
            attributes = raw.get("Attributes", {})
            stamp = float(attributes.get("SentTimestamp", now * 1000)) / 1000
            messages.append(
                SqsMessage(
                    raw["MessageId"],
                    raw["Body"],
                    age_seconds=max(0, now - stamp),
                    receipt=raw["ReceiptHandle"],
                    stamp=stamp,
                    sender=attributes.get("SenderId", ""),
                )
            )
        return messages

    def acknowledge(self, messages: Sequence[SqsMessage]) -> None:
        if not messages:
            return
        with aws_errors(f"delete from the SQS queue {self._cluster.queue}"):
            response = self._sqs.delete_message_batch(
                QueueUrl=self.verified_url(),
                Entries=[
                    {"Id": str(index), "ReceiptHandle": message.receipt}
                    for index, message in enumerate(messages)
                ],
            )
        if failed := response.get("Failed"):
            raise AwsError(
                f"cannot delete {len(failed)} processed messages from the SQS queue"
                f" {self._cluster.queue}: {failed[0]['Code']}"
            )
