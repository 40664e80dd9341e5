"""Answers as S3 does under a policy with an `s3:prefix` condition, which moto does not enforce."""

from contextlib import contextmanager

from werkzeug import Request, Response

_DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


@contextmanager
def limited_to_prefix(moto_server, prefix):
    """Only keys under `prefix` can be listed or used, and asking for a missing one is refused."""
    unlimited = moto_server._server.app

    @Request.application
    def limited(request):
        key = request.path.lstrip("/").partition("/")[2]
        if (key or request.args.get("prefix", "")).startswith(prefix):
            response = Response.from_app(unlimited, request.environ)
            if not (key and response.status_code == 404):
                return response
        return Response(_DENIED, 403)

    moto_server._server.app = limited
    try:
        yield
    finally:
        moto_server._server.app = unlimited
