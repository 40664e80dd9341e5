"""The entry point: registers the commands, and turns errors into messages and exit statuses."""

import atexit
import gc
import sys

from headrace_cli.commands import (  # noqa: F401
    developing,
    inspecting,
    operating,
    redoing,
    serving,
    surveying,
    tokens,
)
from headrace_cli.framework import BAD_USAGE, UNREACHABLE, app
from headrace_model.errors import HeadraceError, UsageError


def main() -> None:
    # Imports and steps both make many objects that no collection would free. Collect less often.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # and not at all on the way out
    try:
        app(prog_name="headrace")
    except HeadraceError as error:
        for line in str(error).splitlines():
            print(f"error: {line}", file=sys.stderr)
        sys.exit(BAD_USAGE if isinstance(error, UsageError) else UNREACHABLE)
