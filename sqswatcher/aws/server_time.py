"""AWS's own time, so that its timestamps need not be compared with the head's clock."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any


def aws_now(response: Mapping[str, Any]) -> float:
    """Epoch seconds when the response was sent: up to one second early."""
    try:
        # A proxy may add a Date of its own; the first is AWS's.
        dates = response["ResponseMetadata"]["HTTPHeaders"]["date"]
        return parsedate_to_datetime(dates.partition("GMT")[0] + "GMT").timestamp()
    except (KeyError, ValueError):
        return time.time()
