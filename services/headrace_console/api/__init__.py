"""Everything that the command line does, under /api."""

from headrace_console.api import installation, runs, streams, workflows  # noqa: F401
from headrace_console.api.routing import router

__all__ = ["router"]
