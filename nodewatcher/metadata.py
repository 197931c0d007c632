"""A small IMDSv2 client. botocore's own serves only credentials and the region."""

import http.client
import os
import re
import urllib.request

from nodecore.errors import NodectlError, SettingsError

TIMEOUT_SECONDS = 2
MAX_REPLY_BYTES = 4096


class Metadata:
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

    def instance_id(self) -> str:
        token = self._ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        answer = self._ask("GET", "meta-data/instance-id", {"X-aws-ec2-metadata-token": token})
        if not re.fullmatch(r"i-[0-9a-f]{8,32}", answer):
            raise NodectlError(f"the metadata service gave {answer[:40]!r} as the instance id")
        return answer

    def _ask(self, method: str, path: str, headers: dict[str, str]) -> str:
        url = f"{self._endpoint}/latest/{path}"
        try:
            request = urllib.request.Request(url, method=method, headers=headers)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                return bytes(response.read(MAX_REPLY_BYTES)).decode().strip()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise NodectlError(f"cannot read {url}: {error}") from None
