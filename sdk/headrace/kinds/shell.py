"""Runs a command with bash. Its result is the last line of its standard output."""

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.extending import (
    Call,
    Completion,
    Using,
    add_task,
    complete_with_command,
    template,
    templated,
)
from headrace.templating.bash import to_script
from headrace.templating.pieces import as_text
from headrace_model.bindings import Binding, Dict, Template
from headrace_model.errors import DefinitionError


def shell(
    command: str,
    name: str | None = None,
    env: Mapping[str, Any] | None = None,
    cwd: Any = None,
    using: Using = None,
    **options: Any,
) -> Any:
    """Run a command with `bash -euo pipefail`. Its result is the last line that it prints.

    `command`, `cwd` and the values of `env` are templates. `using` adds names to them, for
    values or placeholders.
    """
    if not isinstance(command, str):
        raise DefinitionError("A shell command must be text. Pass values to it with using={...}.")
    inputs: dict[str, Binding] = {"command": template(command, using)}
    if env:
        inputs["env"] = Dict({key: templated(value, using) for key, value in env.items()})
    if cwd is not None:
        inputs["cwd"] = templated(cwd, using)
    return add_task("shell", inputs, name=name, **options)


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
            bash, context, own, cwd, wait_for_background=script.writes_to_process
        )
