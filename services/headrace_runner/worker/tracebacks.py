"""Tells users what went wrong in terms of their own code."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from itertools import dropwhile
from pathlib import Path
from types import FrameType

import headrace
import headrace_events
import headrace_model
import headrace_runner
from headrace_model.errors import HeadraceError

_OUR_PACKAGES = (headrace, headrace_events, headrace_model, headrace_runner)
_OUR_NAMES = ("__main__", *(package.__name__ for package in _OUR_PACKAGES))
_NOT_THE_USERS = (
    *(os.path.dirname(package.__file__ or "") + os.sep for package in _OUR_PACKAGES),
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


def stack_of_task(frames: Sequence[FrameType]) -> str:
    """Given innermost first. It is empty if all are Headrace's or the standard library's."""
    shown = [frame for frame in frames[::-1] if _package_of(frame) not in _OUR_NAMES]
    own = dropwhile(lambda frame: _package_of(frame) in sys.stdlib_module_names, shown)
    return "".join(traceback.StackSummary.extract((each, each.f_lineno) for each in own).format())


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def defined_at(function: Callable[..., object], code_dir: Path) -> str:
    if (code := getattr(inspect.unwrap(function), "__code__", None)) is None:
        return ""
    return f" ({code.co_filename.removeprefix(f'{code_dir}{os.sep}')}:{code.co_firstlineno})"


def printable(text: str) -> str:
    return text[: 2 * _LONGEST_ERROR].encode(errors="backslashreplace").decode()
