"""Calls an entry point of a package, as its command would."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module, metadata
from typing import Any

from headrace.extending import SHIPS, Call, Completion, StrPath, add_task
from headrace.kinds.scripts.definition import (
    ISOLATED,
    argument_list,
    files_named,
    require_one_version_of_each,
)
from headrace.kinds.scripts.runtime import arguments_of, job_parameters, script_runtime, text_of
from headrace_model.errors import BadValue, suggest


def wheel(
    package: str,
    entry_point: str,
    args: Sequence[Any] = (),
    *,
    params: Mapping[str, Any] | None = None,
    file: StrPath | None = None,
    **options: Any,
) -> Any:
    """Call an entry point of an installed package, or of the wheel at `file`, which may be a
    pattern. `params` become arguments of the form `--name=value`."""
    files = [] if file is None else files_named("wheel", file)
    require_one_version_of_each(files)
    config = {"package": package, "entry_point": entry_point, "wheels": files, SHIPS: files}
    inputs = {"args": argument_list(args), "params": params or {}}
    return add_task("wheel", inputs, config, **options | ISOLATED)


def execute(call: Call) -> Completion:
    package, name = call.task.config["package"], call.task.config["entry_point"]
    params = call.input("params", {})
    params = params and params | job_parameters(call)  # they reach only named parameters
    named = [f"--{key}={text_of(value, call)}" for key, value in params.items()]
    argv = [name, *arguments_of(call), *named]
    with script_runtime(call, argv, call.context.code_dir) as runtime:
        function, is_command = _entry_point(package, name)
        status = function()
        # A command's result is its exit status, but Databricks takes no notice of it.
        if is_command and type(status) is int and not call.task.config.get("is_of_a_job"):
            raise SystemExit(status)
    return Completion(runtime.result)


def _entry_point(package: str, name: str) -> tuple[Callable[[], Any], bool]:
    """The entry point, or else the package's function of that name, and whether it is a command."""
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
