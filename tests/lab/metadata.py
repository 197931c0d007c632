"""A fake instance metadata service that, like a hardened real one, speaks only IMDSv2."""

import json
import time

from werkzeug import Request, Response


def _stamp(seconds_from_now, pattern):
    return time.strftime(pattern, time.gmtime(time.time() + seconds_from_now))


class MetadataService:
    def __init__(self, instance_id):
        self.items = {"instance-id": instance_id}
        self.token = "lab-token"

    @Request.application
    def serve(self, request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            asked = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return Response(self.token) if asked else Response(status=400)
        if request.headers.get("X-aws-ec2-metadata-token") != self.token:
            return Response(status=401)
        item = self.items.get(request.path.removeprefix("/latest/meta-data/"))
        return Response(status=404) if item is None else Response(item)

    def warn_of_spot(self, seconds):
        when = _stamp(seconds, "%Y-%m-%dT%H:%M:%SZ")
        self.items["spot/instance-action"] = json.dumps({"action": "terminate", "time": when})

    def recommend_rebalance(self):
        notice = {"noticeTime": _stamp(0, "%Y-%m-%dT%H:%M:%SZ")}
        self.items["events/recommendations/rebalance"] = json.dumps(notice)

    def schedule_maintenance(self, seconds, code="instance-stop", state="active"):
        event = {"Code": code, "State": state, "EventId": "instance-event-1"}
        event["NotBefore"] = _stamp(seconds, "%d %b %Y %H:%M:%S GMT")
        self.items["events/maintenance/scheduled"] = json.dumps([event])
