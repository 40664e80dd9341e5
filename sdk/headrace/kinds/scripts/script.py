"""Runs a Python file as the main program."""

import runpy

from headrace.execution.call import Call, Completion
from headrace.kinds.scripts.git_source import code_root
from headrace.kinds.scripts.runtime import arguments_of, staged
from headrace_model.errors import BadValue


def execute(call: Call) -> Completion:
    root = code_root(call)
    if not (file := root / call.task.config["path"]).is_file():
        raise BadValue(f"There is no script {call.task.config['path']}.")
    with staged(call, [str(file), *arguments_of(call)], root, file) as stage:
        runpy.run_path(str(file), stage.names, run_name="__main__")
    return Completion(stage.result)
