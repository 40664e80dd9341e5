"""Runs a Python file as the main program."""

import runpy
from collections.abc import Sequence
from typing import Any

from headrace.extending import SHIPS, Call, Completion, StrPath, add_task
from headrace.kinds.scripts.definition import ISOLATED, argument_list, files_named
from headrace.kinds.scripts.git_source import code_root
from headrace.kinds.scripts.notebook import allow_notebook_runs
from headrace.kinds.scripts.runtime import arguments_of, script_runtime
from headrace_model.errors import BadValue


def script(path: StrPath, args: Sequence[Any] = (), **options: Any) -> Any:
    """Run a Python file as the main program. Each of `args` is one argument, and a template."""
    (file,) = files = files_named("script", path, is_pattern=False)
    inputs, config = {"args": argument_list(args)}, {"path": file, SHIPS: files}
    return add_task("script", inputs, config, **options | ISOLATED)


def execute(call: Call) -> Completion:
    root = code_root(call)
    if not (file := root / call.task.config["path"]).is_file():
        raise BadValue(f"There is no script {call.task.config['path']}.")
    with script_runtime(call, [str(file), *arguments_of(call)], root, file) as runtime:
        allow_notebook_runs(call, root, runtime, file)
        runpy.run_path(str(file), runtime.names, run_name="__main__")
    return Completion(runtime.result)
