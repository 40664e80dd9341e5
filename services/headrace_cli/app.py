"""The entry point: registers the commands, and turns errors into messages and exit statuses."""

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
    try:
        app(prog_name="headrace")
    except HeadraceError as error:
        for line in str(error).splitlines():
            print(f"error: {line}", file=sys.stderr)
        sys.exit(BAD_USAGE if isinstance(error, UsageError) else UNREACHABLE)
