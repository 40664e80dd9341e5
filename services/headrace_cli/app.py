"""The entry point: runs a command, and turns errors into messages and exit statuses."""

import signal
import sys


def main() -> None:
    # Until a command runs there is nothing to tidy, so Ctrl-C may just end the process.
    # That is why all else is imported below.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    import atexit
    import gc
    import io
    import os
    import re

    # Imports and steps both make many objects that no collection would free. Collect less often.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # and not at all on the way out
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a task may print any character

    from headrace_cli.framework import BAD_USAGE, UNREACHABLE, app, discard_output
    from headrace_model.errors import HeadraceError, UsageError

    add_commands()
    try:
        app(prog_name="headrace")
    except HeadraceError as error:
        for line in str(error).splitlines():
            print(f"error: {line}", file=sys.stderr)
        sys.exit(BAD_USAGE if isinstance(error, UsageError) else UNREACHABLE)
    except UnicodeEncodeError:
        if not (bad := [each for each in sys.argv if re.search("[\udc80-\udcff]", each)]):
            raise
        print(f"error: {os.fsencode(bad[0])!r} is not UTF-8 text.", file=sys.stderr)
        sys.exit(BAD_USAGE)
    except OSError as error:  # such as a full disk, or a folder that may not be read
        print(f"error: {error}", file=sys.stderr)
        discard_output()  # or Python would try to write it again on the way out
        sys.exit(UNREACHABLE)


def add_commands() -> None:
    from importlib import import_module

    from headrace_cli.display.help import SECTIONS

    for modules in SECTIONS.values():
        for module in modules:
            import_module(f"headrace_cli.commands.{module}")
