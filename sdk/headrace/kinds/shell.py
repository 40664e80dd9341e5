"""Runs a command with bash. Its result is the last line of its standard output."""

import shlex
import tempfile
from pathlib import Path

from headrace.execution.call import Call, Completion
from headrace.execution.commands import complete_with_command
from headrace.templating.bash import to_script
from headrace.templating.rendering import as_text
from headrace_model.bindings import Template


def execute(call: Call) -> Completion:
    command, context = call.task.inputs["command"], call.context
    assert isinstance(command, Template)
    own = call.environment()
    script = to_script(call.pieces(command), own.values())
    cwd = None if (given := call.input("cwd")) is None else as_text(given)
    with tempfile.TemporaryDirectory(dir=context.work_dir.parent) as scratch:
        body, assignments = Path(scratch, "command"), Path(scratch, "assignments")
        assignments.write_text(script.assignments, encoding="utf-8")
        # On the command's first line, so that bash's line numbers are the user's.
        body.write_text(f"source {shlex.quote(str(assignments))}; {script.body}", encoding="utf-8")
        bash = ["bash", "-euo", "pipefail", str(body)]
        return complete_with_command(
            bash, context, own, cwd, wait_for_leftovers=script.writes_to_process
        )
