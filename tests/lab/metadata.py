"""A fake instance metadata service that, like a hardened real one, speaks only IMDSv2."""

from werkzeug import Request, Response

TOKEN = "lab-token"


def metadata_service(instance_id):
    @Request.application
    def serve(request):
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            asked = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return Response(TOKEN) if asked else Response(status=400)
        if request.headers.get("X-aws-ec2-metadata-token") != TOKEN:
            return Response(status=401)
        if request.path == "/latest/meta-data/instance-id":
            return Response(instance_id)
        return Response(status=404)

    return serve
