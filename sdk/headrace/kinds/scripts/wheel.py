"""Calls an entry point of a package, as its command would."""

from collections.abc import Callable
from importlib import import_module, metadata
from typing import Any

from headrace.execution.call import Call, Completion
from headrace.kinds.scripts.runtime import arguments_of, staged, text_of
from headrace_model.errors import BadValue, suggest


def execute(call: Call) -> Completion:
    package, name = call.task.config["package"], call.task.config["entry_point"]
    named = [f"--{key}={text_of(value, call)}" for key, value in call.input("params", {}).items()]
    with staged(call, [name, *arguments_of(call), *named], call.context.code_dir) as stage:
        function, is_command = _entry_point(package, name)
        status = function()
        # A command's result is its exit status, but Databricks takes no notice of it.
        if is_command and type(status) is int and not call.task.config.get("is_of_a_job"):
            raise SystemExit(status)
    return Completion(stage.result)


def _entry_point(package: str, name: str) -> tuple[Callable[[], Any], bool]:
    """One of any group, or else the package's function of that name; and if it is a command's."""
    distribution = next(iter(metadata.distributions(name=package)), None)
    declared = {each.name: each for each in distribution.entry_points} if distribution else {}
    if name in declared:
        return declared[name].load(), declared[name].group == "console_scripts"
    module = package.replace("-", "_")
    try:
        function = getattr(import_module(module), name, None)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        if not distribution:
            problem = f"The package {package!r} is not installed on this runner."
            raise BadValue(f"{problem} List it in the `requirements` setting.") from None
        function = None
    if not callable(function):
        raise BadValue(f"{package!r} has no entry point {name!r}. {suggest(name, declared)}")
    return function, False
