"""Tells a caller who they are."""

from fastapi import Response
from msgspec import Struct

from headrace_console.api.routing import json_response, route
from headrace_console.authorization import Viewer


class Identity(Struct):
    name: str
    role: str
    project: str | None


@route("GET", "/me", answer=Identity)
async def identify(caller: Viewer) -> Response:
    """The token or person that this request came from."""
    return json_response(Identity(caller.name, caller.role, caller.project))
