"""Runs a program for a task. The runner ends it, and all that it starts, with the attempt."""

import fcntl
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from headrace.execution.call import Completion
from headrace.execution.cleanup import unless_finished
from headrace.execution.context import Context
from headrace_events.system.signals import signal_name
from headrace_model import limits
from headrace_model.errors import BadValue, HeadraceError

_WAIT_SECONDS = 60
_UNUSED_BY_SCRIPTS = 100  # a file descriptor: scripts redirect the low ones


class CommandFailed(HeadraceError):
    """A command could not start, or ended with a `status` other than zero."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _BackgroundProcesses:
    """The processes that outlive a program. They inherit a pipe, which closes when all end."""

    def __init__(self) -> None:
        self._reader, writer = os.pipe()
        self.inherited = fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, _UNUSED_BY_SCRIPTS)
        os.close(writer)
        os.set_blocking(self._reader, False)
        self._deadline: float | None = None

    def should_wait(self) -> bool:
        """The wait starts with the first call, which must follow the program's end."""
        if self._deadline is None:
            self._deadline = time.monotonic() + _WAIT_SECONDS
            os.close(self.inherited)
        return self._are_running() and time.monotonic() < self._deadline

    def require_ended(self) -> None:
        while self.should_wait():
            time.sleep(0.01)
        if self._are_running():
            raise CommandFailed(
                f"A process was still running {_WAIT_SECONDS} seconds after the command ended, "
                "so its output may be incomplete. Write a pipe in place of >(...), or have the "
                "command stop or wait for what it starts."
            )

    def _are_running(self) -> bool:
        try:
            return bool(os.read(self._reader, 4096))
        except BlockingIOError:
            return True

    def close(self) -> None:
        os.close(self._reader)
        if self._deadline is None:
            os.close(self.inherited)


def run_command(
    command: Sequence[str],
    context: Context,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    *,
    stop_by_interrupt: bool = False,
) -> str | None:
    """Give the last line of its standard output. All of its output goes to the task's log.

    `env` is added to the environment. What the program writes to $HEADRACE_VALUES becomes the
    task's values. `stop_by_interrupt` is for a program that tidies up on Ctrl-C, not on SIGTERM.
    """
    line = _run(command, context, env, cwd, limits.VALUE_BYTES, stop_by_interrupt=stop_by_interrupt)
    if len(line) > limits.VALUE_BYTES:
        raise BadValue(_too_long(context.task, limits.VALUE_BYTES))
    # Bytes that are not UTF-8 are kept as in a file's name, and a result with one is refused.
    return line.decode(errors="surrogateescape") or None


def complete_with_command(
    command: Sequence[str],
    context: Context,
    env: Mapping[str, str] | None = None,
    cwd: str | Path | None = None,
    *,
    wait_for_background: bool = False,
) -> Completion:
    """The same, for a task whose result is that line.

    Background processes that outlive the program end with the attempt, unless they are waited for.
    """
    line = _run(command, context, env, cwd, limits.INLINE_BYTES, wait_for_background)
    # A line that was cut or changed would be a wrong result, so no task may take it.
    if len(line) > limits.INLINE_BYTES:
        advice = "To pass it on, write it to $HEADRACE_VALUES."
        return Completion(result_error=f"{_too_long(context.task, limits.INLINE_BYTES)} {advice}")
    text = line.decode(errors="replace")
    problem = f"The last line that {context.task!r} printed is not UTF-8 text."
    result_error = None if text.encode() == line else problem
    return Completion(text or None, was_printed=True, result_error=result_error)


def _too_long(task: str, limit: int) -> str:
    return f"The last line that {task!r} printed is over {limits.describe_size(limit)}."


def _run(
    command: Sequence[str],
    context: Context,
    env: Mapping[str, str] | None,
    cwd: str | Path | None,
    longest: int,
    wait_for_background: bool = False,
    stop_by_interrupt: bool = False,
) -> bytes:
    """The last line. One that is over `longest` may have lost its start."""
    if cwd is not None and not os.path.isdir(cwd):
        raise CommandFailed(f"The working directory {os.path.abspath(cwd)} does not exist.")
    with (
        tempfile.TemporaryDirectory(dir=context.work_dir.parent) as scratch,
        closing(_BackgroundProcesses()) if wait_for_background else nullcontext() as background,
    ):
        values = Path(scratch, "values")
        values.touch()
        environment = _environment(context, values) | dict(env or {})
        process = _start(
            command,
            env=environment,
            cwd=cwd,
            preexec_fn=_only_interrupts if stop_by_interrupt else None,
            pass_fds=[background.inherited] if background else [],
        )
        with unless_finished(lambda: _interrupt(process)) if stop_by_interrupt else nullcontext():
            tail = _log_output(process, 2 * longest, background)
            _require_success(process.returncode)
            if background:
                background.require_ended()
        for key, value in _values_in(values):
            context.set(key, value)
    return bytes(tail.rstrip(b"\r\n").rpartition(b"\n")[2])


def attempt_variables(context: Context) -> dict[str, str]:
    """The environment variables that tell a program which attempt it is."""
    return {
        "HEADRACE_WORKFLOW": context.workflow,
        "HEADRACE_RUN_ID": context.run_id,
        "HEADRACE_TASK": context.task,
        "HEADRACE_ATTEMPT": str(context.attempt),
    }


def _environment(context: Context, values: Path) -> dict[str, str]:
    return {
        **os.environ,
        **attempt_variables(context),
        "PATH": os.pathsep.join((str(context.code_dir), os.environ.get("PATH", os.defpath))),
        "HEADRACE_VALUES": str(values),
        "HEADRACE_CODE_DIR": str(context.code_dir),
        "HEADRACE_WORK_DIR": str(context.work_dir),
    }


def _start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    sys.stdout.flush()  # so that what the task printed comes first in its log
    try:
        return subprocess.Popen(command, stdout=subprocess.PIPE, **options)
    except OSError as error:
        raise CommandFailed(f"Cannot start {command[0]!r}: {error.strerror}.") from None
    except ValueError as error:
        raise BadValue(f"Cannot start {command[0]!r}: {error}.") from None


def _only_interrupts() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _interrupt(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        process.send_signal(signal.SIGINT)
        _log(process.communicate()[0])


def _log(output: bytes) -> None:
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(output)
    else:  # `headrace.testing` under `unittest --buffer`, or in a notebook
        sys.stdout.write(output.decode(errors="replace"))
    sys.stdout.flush()


def _log_output(
    process: subprocess.Popen[bytes], kept: int, background: _BackgroundProcesses | None
) -> bytearray:
    """Until the process ends. Gives the last `kept` bytes."""
    tail = bytearray()
    with process, selectors.DefaultSelector() as output:
        assert process.stdout
        output.register(process.stdout, selectors.EVENT_READ)
        # Not until the pipe closes: a process left in the background would keep it open.
        reads_after_exit = 16
        while reads_after_exit:
            has_exited = process.poll() is not None
            if background and process.returncode == 0:
                has_exited = not background.should_wait()
            reads_after_exit -= has_exited
            if output.select(0 if has_exited else 0.05):
                if not (data := os.read(process.stdout.fileno(), 65536)):
                    break
                _log(data)
                tail += data
                del tail[:-kept]
    return tail


def _require_success(status: int) -> None:
    if status < 0:
        raise CommandFailed(f"The command was killed by {signal_name(-status)}.", status)
    if status:
        hint = {126: " (not executable)", 127: " (command not found)"}.get(status, "")
        raise CommandFailed(f"The command exited with status {status}{hint}.", status)


def _values_in(file: Path) -> Iterator[tuple[str, Any]]:
    """$HEADRACE_VALUES holds JSON objects, whose values keep their types, and `key=text` lines."""
    limits.require_size("The file $HEADRACE_VALUES", file.stat().st_size, limits.VALUE_BYTES)
    try:
        text = file.read_text(encoding="utf-8-sig") + "\n"
    except UnicodeDecodeError:
        raise BadValue("The file $HEADRACE_VALUES must be UTF-8 text.") from None
    at = 0
    while at < len(text):
        line = text[at : text.index("\n", at)]
        try:
            if line.lstrip().startswith("{"):  # it may go on for several lines
                values, at = json.JSONDecoder().raw_decode(text, text.index("{", at))
            else:
                values = dict([line.split("=", 1)] if line.strip() else [])
                at += len(line) + 1
        except ValueError:
            number = text.count("\n", 0, at) + 1
            raise BadValue(
                f"Line {number} of $HEADRACE_VALUES is neither key=text nor a JSON object: "
                f"{line!r:.60}. Write text of several lines as JSON."
            ) from None
        yield from ((key.strip(), value) for key, value in values.items())
