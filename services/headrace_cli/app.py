"""The entry point: registers the commands, and turns errors into messages and exit statuses."""

import os
import sys

from headrace_cli.commands import developing, inspecting, operating, serving  # noqa: F401
from headrace_cli.framework import BAD_USAGE, UNREACHABLE, app
from headrace_model.errors import HeadraceError, UsageError


def main() -> None:
    try:
        app(prog_name="headrace")
    except HeadraceError as error:
        for line in str(error).splitlines():
            print(f"error: {line}", file=sys.stderr)
        sys.exit(BAD_USAGE if isinstance(error, UsageError) else UNREACHABLE)
    except BrokenPipeError:  # as in `headrace logs RUN | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
