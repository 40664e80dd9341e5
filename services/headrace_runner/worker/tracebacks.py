"""Tells users what went wrong in terms of their own code."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import headrace
import headrace_events
import headrace_model
import headrace_runner
from headrace_model.errors import HeadraceError

_NOT_THE_USERS = (
    *(
        os.path.dirname(package.__file__ or "") + os.sep
        for package in (headrace, headrace_events, headrace_model, headrace_runner)
    ),
    "<frozen importlib",
)
_LONGEST_ERROR = 4000
_NO_FILE = re.compile(r"no such file|no files? found|not found|does not exist", re.IGNORECASE)
_ABOUT_INCLUDE = "Data files are shipped with the code only if the `include` setting names them."


def report(error: BaseException, code_dir: Path) -> str:
    """Write the traceback to the attempt's log, and give the error as one message."""
    prefix = f"{code_dir}{os.sep}"
    details = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in details.stack if not frame.filename.startswith(_NOT_THE_USERS)]
    own = [frame for frame in frames if frame.filename.startswith(prefix)]
    details.stack[:] = frames[frames.index(own[0]) :] if own else frames
    if isinstance(error, HeadraceError) and not own:
        message = text = str(error)
    else:
        text = "".join(details.format()).replace(f'File "{prefix}', 'File "').rstrip()
        message = f"{type(error).__name__}: {details}".removesuffix(": ")[:_LONGEST_ERROR]
    if hint := _hint_at_missing_file(error, message, prefix):
        text, message = f"{text}\n{hint}", f"{message}. {hint}"
    if own:
        message += f" (at {own[-1].filename.removeprefix(prefix)}:{own[-1].lineno})"
    print(text, file=sys.__stderr__)
    return printable(message)


def _hint_at_missing_file(error: BaseException, message: str, prefix: str) -> str | None:
    if prefix in message and (isinstance(error, FileNotFoundError) or _NO_FILE.search(message)):
        return _ABOUT_INCLUDE  # libraries such as DuckDB raise errors of their own
    name = error.filename if isinstance(error, FileNotFoundError) else None
    if isinstance(name, str) and not os.path.isabs(name) and os.path.splitext(name)[1]:
        return (
            "A relative path starts at the runner's working directory. For a file of the "
            f"project, start from context().code_dir. {_ABOUT_INCLUDE}"
        )
    return None


def stack_of_task(stack: traceback.StackSummary) -> str:
    """The frames of a running task, without those of the worker and its event loop."""
    is_ours = [frame.filename.startswith(_NOT_THE_USERS) for frame in stack]
    return "".join(traceback.format_list(stack[len(stack) - is_ours[::-1].index(True) :]))


def defined_at(function: Callable[..., object], code_dir: Path) -> str:
    if (code := getattr(inspect.unwrap(function), "__code__", None)) is None:
        return ""
    return f" ({code.co_filename.removeprefix(f'{code_dir}{os.sep}')}:{code.co_firstlineno})"


def printable(text: str) -> str:
    return text[: 2 * _LONGEST_ERROR].encode(errors="backslashreplace").decode()
