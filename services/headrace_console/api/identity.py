"""Tells a caller who they are."""

from msgspec import Struct

from headrace_console.api.routing import route
from headrace_console.authorization import Viewer


class Identity(Struct):
    name: str
    role: str
    project: str | None


@route("GET", "/me")
async def identify(caller: Viewer) -> Identity:
    """The token that this request came with."""
    return Identity(caller.name, caller.role, caller.project)
