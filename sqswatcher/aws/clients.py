"""The head's AWS clients. Each is made when first needed, since loading its model is slow."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import boto3

from nodecore.aws import aws_errors, limits, open_session

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_sns import SNSClient

# For calls that are safe to repeat. The SDK waits a random and growing time between attempts.
WITH_RETRIES = limits(read_seconds=20, attempts=4)
# Terminating has no client token, so a blind repeat might lower the desired capacity twice. With
# the time to connect, this keeps a call within the rules' SETTLE_SECONDS.
NO_RETRIES = limits(read_seconds=7, attempts=1)


def chunks(values: Collection[str], size: int) -> Iterator[list[str]]:
    ordered = sorted(values)
    return (ordered[start : start + size] for start in range(0, len(ordered), size))


class AwsClients:
    def __init__(self, region: str) -> None:
        self._region = region
        self._making = threading.Lock()

    @cached_property
    def _session(self) -> boto3.Session:
        return open_session(self._region)

    @cached_property
    def ec2(self) -> "EC2Client":
        with self._alone():
            return self._session.client("ec2", config=WITH_RETRIES)

    @cached_property
    def autoscaling(self) -> "AutoScalingClient":
        with self._alone():
            return self._session.client("autoscaling", config=WITH_RETRIES)

    @cached_property
    def autoscaling_once(self) -> "AutoScalingClient":
        with self._alone():
            return self._session.client("autoscaling", config=NO_RETRIES)

    def sns(self, region: str) -> "SNSClient":
        with self._alone():
            return self._session.client("sns", region_name=region, config=WITH_RETRIES)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Threads may share a client, but not a session."""
        with self._making, aws_errors("set up an AWS client"):
            yield
