"""Runs a program for a task. The runner ends it, and all that it starts, with the attempt."""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from headrace.kinds.stopping import unless_finished
from headrace.runtime import Context
from headrace_model import limits
from headrace_model.errors import BadValue, HeadraceError


class CommandFailed(HeadraceError):
    """A command could not start, or ended with a `status` other than zero."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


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
    if cwd is not None and not os.path.isdir(cwd):
        raise CommandFailed(f"The working directory {os.path.abspath(cwd)} does not exist.")
    with tempfile.TemporaryDirectory(dir=context.work_dir.parent) as scratch:
        values = Path(scratch, "values")
        values.touch()
        environment = _environment(context, values) | dict(env or {})
        process = _start(command, environment, cwd, _only_interrupts if stop_by_interrupt else None)
        with unless_finished(lambda: _interrupt(process)) if stop_by_interrupt else nullcontext():
            last_line = _run(process)
        _read_values(values, context)
    return last_line


def identity_of(context: Context) -> dict[str, str]:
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
        **identity_of(context),
        "PATH": os.pathsep.join((str(context.code_dir), os.environ.get("PATH", os.defpath))),
        "HEADRACE_VALUES": str(values),
        "HEADRACE_CODE_DIR": str(context.code_dir),
        "HEADRACE_WORK_DIR": str(context.work_dir),
    }


def _start(
    command: Sequence[str],
    environment: dict[str, str],
    cwd: str | Path | None,
    prepare: Callable[[], None] | None,
) -> subprocess.Popen[bytes]:
    sys.stdout.flush()  # so that what the task printed comes first in its log
    try:
        return subprocess.Popen(
            command, env=environment, cwd=cwd, stdout=subprocess.PIPE, preexec_fn=prepare
        )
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
        sys.stdout.buffer.write(process.communicate()[0])
        sys.stdout.buffer.flush()


def _run(process: subprocess.Popen[bytes]) -> str | None:
    tail = b""
    with process, selectors.DefaultSelector() as output:
        assert process.stdout
        output.register(process.stdout, selectors.EVENT_READ)
        # Not until the pipe closes: a process left in the background would keep it open.
        reads_after_exit = 16
        while reads_after_exit:
            has_exited = process.poll() is not None
            reads_after_exit -= has_exited
            if output.select(0 if has_exited else 0.05):
                if not (data := os.read(process.stdout.fileno(), 65536)):
                    break
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
                tail = (tail + data)[-2 * limits.INLINE_BYTES :]
    if (status := process.returncode) < 0:
        raise CommandFailed(f"The command was killed by {signal.Signals(-status).name}.", status)
    if status:
        hint = {126: " (not executable)", 127: " (command not found)"}.get(status, "")
        raise CommandFailed(f"The command exited with status {status}{hint}.", status)
    line = tail.rstrip(b"\r\n").rpartition(b"\n")[2]
    # A longer line may have lost its start, and part of a result would be a wrong one.
    return line.decode(errors="replace") if 0 < len(line) <= limits.INLINE_BYTES else None


def _read_values(file: Path, context: Context) -> None:
    """The file holds JSON objects, whose values keep their types, and `key=text` lines."""
    limits.require_size("The file $HEADRACE_VALUES", file.stat().st_size, limits.VALUE_BYTES)
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadValue("The file $HEADRACE_VALUES must be UTF-8 text.") from None
    at = 0
    while at < len(text):
        end = text.find("\n", at) % (len(text) + 1)
        line = text[at:end]
        try:
            if line.lstrip().startswith("{"):
                values, end = json.JSONDecoder().raw_decode(text, text.index("{", at))
                end -= 1
            else:
                values = dict([line.split("=", 1)] if line.strip() else [])
        except ValueError:
            number = text.count("\n", 0, at) + 1
            raise BadValue(
                f"Line {number} of $HEADRACE_VALUES is neither key=text nor a JSON object: "
                f"{line!r:.60}. Write text of several lines as JSON."
            ) from None
        for key, value in values.items():
            context.set(key.strip(), value)
        at = end + 1
