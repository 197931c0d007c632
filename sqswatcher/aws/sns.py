"""The SNS topic to which alerts are sent."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from nodecore.aws import aws_errors
from sqswatcher.aws.clients import AwsClients

if TYPE_CHECKING:
    from mypy_boto3_sns import SNSClient

MAX_SUBJECT = 99


class SnsTopic:
    def __init__(self, arn: str, clients: AwsClients) -> None:
        self._arn = arn
        self._clients = clients

    @cached_property
    def _sns(self) -> "SNSClient":
        return self._clients.sns(region=self._arn.split(":")[3])

    def publish(self, subject: str, document: Mapping[str, object]) -> None:
        with aws_errors(f"publish to {self._arn}"):
            self._sns.publish(
                TopicArn=self._arn,
                Subject=subject.encode("ascii", "replace").decode()[:MAX_SUBJECT],
                Message=json.dumps(document, indent=2),
            )
