"""`breakpoint()` in a worker, which has no terminal unless `--debug` or `debug` lends it one."""

import io
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb
from types import FrameType
from typing import IO, TYPE_CHECKING, Any

from headrace.execution.context import Context, running
from headrace_runner.protocol import TERMINAL_SOCKET

if TYPE_CHECKING:
    from pdb import Pdb

_OUTPUT_SECONDS = 0.25  # what a task has printed goes by the runner, and should precede the prompt
_HOW_TO_DEBUG = "To stop there, use `headrace run --debug` or `headrace debug RUN TASK`."


def install() -> None:
    if TERMINAL_SOCKET in os.environ:
        import pdb

        sys.breakpointhook = pdb.set_trace = _stop
    elif not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = _pass_over


def inspect_failure(error: BaseException, context: Context) -> None:
    """Stop where it left the project's own code, if a person is there."""
    if TERMINAL_SOCKET not in os.environ:
        return
    files = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
    if not (
        own := [at for at, it in enumerate(files) if Path(it).is_relative_to(context.code_dir)]
    ):
        return
    time.sleep(_OUTPUT_SECONDS)
    with _terminal() as (keyboard, screen):
        if not keyboard.isatty():
            return
        print(f"{type(error).__name__}: {error}\nStopped after this error.", file=screen)
    debugger = _new_debugger(frames_up=len(files) - 1 - own[-1])
    debugger.reset()
    with running(context):
        debugger.interaction(None, error.__traceback__)


def was_quit(error: BaseException) -> bool:
    return type(error).__name__ == "BdbQuit"  # by name, so that bdb need not be imported


def why_quit() -> str:
    if sys.breakpointhook is _pass_over:
        return f"A debugger was started, and a runner has no terminal. {_HOW_TO_DEBUG}"
    return "The debugger was quit."


def _pass_over(*_: object, **__: object) -> None:
    print(f"Passed over a breakpoint(). {_HOW_TO_DEBUG}", file=sys.stderr)


def _stop(*_: object, **__: object) -> None:
    time.sleep(_OUTPUT_SECONDS)
    _new_debugger().set_trace(sys._getframe(1))  # noqa: SLF001


def _new_debugger(frames_up: int = 0) -> "Pdb":
    import pdb

    class OnLentTerminal(pdb.Pdb):
        def get_stack(self, f: FrameType | None, t: Any) -> tuple[Any, int]:
            stack, current = super().get_stack(f, t)
            return stack, current - frames_up

        def interaction(self, frame: FrameType | None, traceback: Any) -> None:
            with _terminal() as (keyboard, screen):
                screen.write(between_stops.getvalue())
                between_stops.truncate(between_stops.seek(0))
                self.stdin, self.stdout = _Lines(keyboard), screen  # type: ignore[assignment]
                try:
                    super().interaction(frame, traceback)
                finally:
                    self.stdout = between_stops

    between_stops = io.StringIO()  # for messages such as "--Return--"
    return OnLentTerminal(stdout=between_stops, skip=["headrace*"], nosigint=True)


class _Lines:
    """Reads no further than the line, so that piped commands are left for the next stop."""

    def __init__(self, unbuffered: IO[bytes]) -> None:
        self._unbuffered = unbuffered

    def readline(self) -> str:
        return self._unbuffered.readline().decode(errors="replace")


@contextmanager
def _terminal() -> Iterator[tuple[IO[bytes], IO[str]]]:
    """It is this process's alone until the block ends."""
    with socket.socket(socket.AF_UNIX) as lender:
        lender.connect(os.environ[TERMINAL_SOCKET])
        reading, writing = socket.recv_fds(lender, 1, 2)[1]
        with (
            open(reading, "rb", buffering=0) as keyboard,
            open(writing, "w", errors="backslashreplace") as screen,
        ):
            yield keyboard, screen
