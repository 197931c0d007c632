"""A small IMDSv2 client. The one in botocore fetches only credentials and the region."""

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
    """AWS's clock at the time of the response, in epoch seconds. Compare times in `text` to it."""


class ImdsClient:
    def __init__(self) -> None:
        endpoint = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT")
        # AWS_EC2_METADATA_DISABLED disables only the default endpoint, not one set explicitly.
        if not endpoint and os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            raise SettingsError("AWS_EC2_METADATA_DISABLED is set, so the instance id is unknown")
        if not endpoint:
            ipv6 = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "").lower() == "ipv6"
            endpoint = "http://[fd00:ec2::254]" if ipv6 else "http://169.254.169.254"
        self._endpoint = endpoint.rstrip("/")
        # Bypass proxies: a proxy would return its own instance's metadata, or nothing.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._token = ""

    def instance_id(self) -> str:
        response = self.get("instance-id")
        text = response.text if response else ""
        if not is_instance_id(text):
            raise NodectlError(f"the metadata service returned {text[:40]!r} as the instance id")
        return text

    def get(self, path: str) -> ImdsResponse | None:
        """Read one metadata path. Return None if it does not exist (HTTP 404)."""
        try:
            return self._get(path)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NodectlError(f"cannot read {path} from {self._endpoint}: {error}") from None

    def _get(self, path: str) -> ImdsResponse | None:
        token_is_new = not self._token
        if token_is_new:
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": str(TOKEN_SECONDS)}
            self._token = self._request("PUT", "api/token", lifetime).text
        try:
            return self._request(
                "GET", f"meta-data/{path}", {"X-aws-ec2-metadata-token": self._token}
            )
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == HTTPStatus.NOT_FOUND:
                return None
            if error.code == HTTPStatus.UNAUTHORIZED:
                self._token = ""
                if not token_is_new:
                    return self._get(path)
            raise

    def _request(self, method: str, path: str, headers: dict[str, str]) -> ImdsResponse:
        url = f"{self._endpoint}/latest/{path}"
        request = urllib.request.Request(url, method=method, headers=headers)
        with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            date = response.headers.get("Date")
            served_at = parsedate_to_datetime(date).timestamp() if date else time.time()
            return ImdsResponse(response.read(MAX_REPLY_BYTES).decode().strip(), served_at)
