"""Runs a command with bash. Its result is the last line of its standard output."""

import json
import os
import selectors
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from headrace.kinds.call import Call, Completion
from headrace.runtime import Context
from headrace.templating.bash import to_script
from headrace.templating.rendering import as_text
from headrace_model import limits
from headrace_model.bindings import Template
from headrace_model.errors import BadValue, HeadraceError


class CommandFailed(HeadraceError):
    """A command ended with a status other than zero."""


def execute(call: Call) -> Completion:
    command, context = call.task.inputs["command"], call.context
    assert isinstance(command, Template)
    own = {name: as_text(value) for name, value in call.input("env", {}).items()}
    script = to_script(call.pieces(command), own.values())
    cwd = call.input("cwd")
    if cwd is not None and not os.path.isdir(cwd := as_text(cwd)):
        raise CommandFailed(f"The working directory {os.path.abspath(cwd)} does not exist.")
    with tempfile.TemporaryDirectory(dir=context.work_dir.parent) as scratch:
        names = ("command", "assignments", "values")
        body, assignments, values = (Path(scratch, name) for name in names)
        assignments.write_text(script.assignments, encoding="utf-8")
        # On the command's first line, so that bash's line numbers are the user's.
        body.write_text(f"source {shlex.quote(str(assignments))}; {script.body}", encoding="utf-8")
        values.touch()
        environment = _environment(context, values) | own
        last_line = _run(["bash", "-euo", "pipefail", str(body)], environment, cwd)
        _read_values(values, context)
    return Completion(last_line)


def _environment(context: Context, values: Path) -> dict[str, str]:
    return os.environ | {
        "PATH": os.pathsep.join((str(context.code_dir), os.environ.get("PATH", os.defpath))),
        "HEADRACE_VALUES": str(values),
        "HEADRACE_WORKFLOW": context.workflow,
        "HEADRACE_RUN_ID": context.run_id,
        "HEADRACE_TASK": context.task,
        "HEADRACE_ATTEMPT": str(context.attempt),
        "HEADRACE_CODE_DIR": str(context.code_dir),
        "HEADRACE_WORK_DIR": str(context.work_dir),
    }


def _run(command: list[str], environment: dict[str, str], cwd: str | None) -> str | None:
    tail = b""
    with (
        subprocess.Popen(command, env=environment, cwd=cwd, stdout=subprocess.PIPE) as process,
        selectors.DefaultSelector() as output,
    ):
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
        raise CommandFailed(f"The command was killed by {signal.Signals(-status).name}.")
    if status:
        hint = {126: " (not executable)", 127: " (command not found)"}.get(status, "")
        raise CommandFailed(f"The command exited with status {status}{hint}.")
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
