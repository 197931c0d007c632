"""A small IMDSv2 client. botocore's own serves only credentials and the region."""

import http.client
import os
import time
import urllib.error
import urllib.request
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import NamedTuple

from nodecore.errors import NodectlError, SettingsError
from nodecore.messages import is_instance_id

TIMEOUT_SECONDS = 2
MAX_REPLY_BYTES = 64 * 1024
TOKEN_SECONDS = 21600


class ImdsResponse(NamedTuple):
    text: str
    served_at: float
    """Epoch seconds by AWS's clock, against which the times in the text can be read."""


class ImdsClient:
    def __init__(self) -> None:
        endpoint = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT")
        # The variable turns off the real service; an endpoint that is named outright still counts.
        if not endpoint and os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            raise SettingsError("AWS_EC2_METADATA_DISABLED is set, so the instance id is unknown")
        if not endpoint:
            ipv6 = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "").lower() == "ipv6"
            endpoint = "http://[fd00:ec2::254]" if ipv6 else "http://169.254.169.254"
        self._endpoint = endpoint.rstrip("/")
        # A proxy would answer with its own instance's data, or not at all.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._token = ""

    def instance_id(self) -> str:
        item = self.get("instance-id")
        answer = item.text if item else ""
        if not is_instance_id(answer):
            raise NodectlError(f"the metadata service gave {answer[:40]!r} as the instance id")
        return answer

    def get(self, path: str) -> ImdsResponse | None:
        """None if the service says that there is no such item."""
        try:
            return self._get(path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NodectlError(f"cannot read {path} from {self._endpoint}: {error}") from None

    def _get(self, path: str) -> ImdsResponse | None:
        fresh = not self._token
        if fresh:
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": str(TOKEN_SECONDS)}
            self._token = self._ask("PUT", "api/token", lifetime).text
        try:
            return self._ask("GET", f"meta-data/{path}", {"X-aws-ec2-metadata-token": self._token})
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            if error.code == HTTPStatus.UNAUTHORIZED:
                self._token = ""
                if not fresh:
                    return self._get(path)
            raise

    def _ask(self, method: str, path: str, headers: dict[str, str]) -> ImdsResponse:
        url = f"{self._endpoint}/latest/{path}"
        request = urllib.request.Request(url, method=method, headers=headers)
        with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            date = response.headers.get("Date")
            served_at = parsedate_to_datetime(date).timestamp() if date else time.time()
            return ImdsResponse(response.read(MAX_REPLY_BYTES).decode().strip(), served_at)
