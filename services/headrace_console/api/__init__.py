"""Everything that the command line does, under /api."""

from headrace.client.verbs import Verbs
from headrace_console.api import backups, identity, streams, verb_routes  # noqa: F401
from headrace_console.api.routing import router

verb_routes.add_routes(Verbs)

__all__ = ["router"]
