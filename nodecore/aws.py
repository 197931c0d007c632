"""Creates boto3 clients with explicit timeouts and retries. Their errors become AwsError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from botocore.parsers import ResponseParserError

from nodecore.errors import NodectlError

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

CONNECT_SECONDS = 3


class AwsError(NodectlError):
    """AWS did not answer, or returned an error. Never treat this as an empty result."""


def limits(*, read_seconds: float, attempts: int) -> Config:
    return Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=read_seconds,
        retries={"mode": "standard", "total_max_attempts": attempts},
    )


@contextmanager
def aws_errors(attempt: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError, ResponseParserError) as error:
        raise AwsError(f"cannot {attempt}: {error}") from error


def open_session(region: str) -> boto3.Session:
    """Fail if there are no credentials: a client created without any never looks again."""
    with aws_errors("set up an AWS session"):
        session = boto3.Session(region_name=region)
        if session.get_credentials() is None:
            raise NoCredentialsError
    return session


def sqs_client(region: str, *, read_seconds: float, attempts: int) -> "SQSClient":
    config = limits(read_seconds=read_seconds, attempts=attempts)
    with aws_errors("set up an SQS client"):
        return open_session(region).client("sqs", config=config)


def queue_url(sqs: "SQSClient", name_or_url: str) -> str:
    if "://" in name_or_url:
        return name_or_url
    with aws_errors(f"find the SQS queue {name_or_url}"):
        return sqs.get_queue_url(QueueName=name_or_url)["QueueUrl"]
