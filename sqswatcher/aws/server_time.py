"""Reads AWS's clock, so that AWS timestamps need not be compared with the head's clock."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any


def aws_now(response: Mapping[str, Any]) -> float:
    """When the response was sent, in epoch seconds, rounded down to the second."""
    try:
        # A proxy may add its own Date header. The first one is from AWS.
        dates = response["ResponseMetadata"]["HTTPHeaders"]["date"]
        return parsedate_to_datetime(dates.partition("GMT")[0] + "GMT").timestamp()
    except (KeyError, ValueError):
        return time.time()
