"""Runs a Python file as the main program."""

import runpy
from collections.abc import Sequence
from typing import Any

from headrace.extending import (
    SHIPS,
    Call,
    Completion,
    StrPath,
    Using,
)
from headrace.kinds.scripts.definition import (
    add_isolated_task,
    argument_list,
    files_named,
)
from headrace.kinds.scripts.git_source import code_root
from headrace.kinds.scripts.runtime import arguments_of, staged
from headrace_model.errors import BadValue


def script(path: StrPath, args: Sequence[Any] = (), *, using: Using = None, **options: Any) -> Any:
    """Run a Python file as the main program. Each of `args` is one argument, and a template."""
    (file,) = files = files_named("script", path, is_pattern=False)
    config = {"path": file, SHIPS: files}
    return add_isolated_task("script", {"args": argument_list(args)}, config, using, options)


def execute(call: Call) -> Completion:
    root = code_root(call)
    if not (file := root / call.task.config["path"]).is_file():
        raise BadValue(f"There is no script {call.task.config['path']}.")
    with staged(call, [str(file), *arguments_of(call)], root, file) as stage:
        runpy.run_path(str(file), stage.names, run_name="__main__")
    return Completion(stage.result)
