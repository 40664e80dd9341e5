"""Checks of what a user passes to a constructor or decorator, made where it is written.

An option's check returns the value to keep, or raises BadValue. The checks of a task's inputs are
for a kind's `validate`, which runs before any template has a value.
"""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from headrace.templating.pieces import UNKNOWN, Pieces, Value
from headrace_model.bindings import Binding, Dict, List, Literal, Template, walk
from headrace_model.durations import parse_duration
from headrace_model.errors import BadValue, DefinitionError, suggest
from headrace_model.spec import Task

Checks = Mapping[str, Callable[[Any], Any]]

# A user's name may hold an @, and a password a /. After a colon, digits and a / are a port.
_PASSWORD_IN_URL = re.compile(r"[^/]*://([^/]*:[^/\0]+|[^/:\[]*:(?!\d*/)[^\0]+)@")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.]*")
# Airflow's names for our options, to suggest the right one.
_AIRFLOW_NAMES = {
    "execution_timeout": "timeout",
    "max_active_runs": "max_concurrent_runs",
    "on_failure_callback": "on_failure",
    "schedule": "on",
    "task_id": "name",
    "trigger_rule": "run_if",
}


def checked(given: Mapping[str, Any], known: Checks) -> dict[str, Any]:
    options = {}
    for name, value in given.items():
        if name not in known:
            hint = suggest(_AIRFLOW_NAMES.get(name, name), known)
            raise DefinitionError(f"There is no option {name!r} here. {hint}")
        options[name] = option(name, value, known[name])
    return options


def option(name: str, value: Any, check: Callable[[Any], Any]) -> Any:
    try:
        return check(value)
    except BadValue as problem:
        raise DefinitionError(f"The option {name!r} is wrong. {problem}") from None


def integer(least: int, most: int = 10**9) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise BadValue(f"It must be a whole number from {least:,} to {most:,}, not {value!r}.")
        return value

    return check


def one_of(choices: Collection[str]) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise BadValue(f"It cannot be {value!r}. {suggest(str(value).lower(), choices)}")
        return value

    return check


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else check(value)


def positive_duration(value: Any) -> timedelta:
    if not (duration := parse_duration(value)):
        raise BadValue("It must be longer than zero.")
    return duration


def secret_name(value: Any) -> str:
    """The message leaves the value out, as it may be the secret itself."""
    if not (isinstance(value, str) and re.fullmatch(r"[\w.-]+", value)):
        raise BadValue(
            "It must be the name of a secret, as 'db' is of HEADRACE_SECRET_DB, not its value."
        )
    return value


def boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadValue(f"It must be True or False, not {value!r}.")
    return value


def function(value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise BadValue(f"It must be a function, not {value!r}.")
    return value  # type: ignore[no-any-return]


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with that many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say
        return True
    return True


def callback(value: Any) -> Callable[..., Any]:
    if not (accepts(function(value), 1) or accepts(value, 0)):
        raise BadValue("A callback takes the context, or no argument at all.")
    return function(value)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def number(least: float, most: float) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if type(value) not in (int, float) or not least <= value <= most:
            raise BadValue(f"It must be a number from {least} to {most}, not {value!r}.")
        return float(value)

    return check


def static_pieces(task: Task, name: str) -> Pieces:
    """An input that must be text, with UNKNOWN for each part that only a run can tell."""
    return static_pieces_of(task.inputs.get(name, Literal(None)), name)


def static_pieces_of(binding: Binding, name: str) -> Pieces:
    match binding:
        case Template(text):
            from headrace.templating.analysis import predict_pieces

            return predict_pieces(text)
        case Literal(str(text)) if text.strip():
            return [text]
        case Literal() | List() | Dict():
            raise DefinitionError(f"{name!r} must be some text.")
    return [UNKNOWN]


def items_of(task: Task, name: str) -> Iterator[Binding]:
    """The items of an input that is a list, or else the input itself."""
    if binding := task.inputs.get(name):
        yield from binding.items if isinstance(binding, List) else [binding]


def require_dicts(task: Task, *names: str) -> None:
    for name in names:
        if isinstance(task.inputs.get(name), Literal | List):
            raise DefinitionError(f"{name!r} must be a dict.")


def require_environment(task: Task) -> None:
    if not isinstance(env := task.inputs.get("env", Dict({})), Dict):
        raise DefinitionError("'env' must be a dict, with its names written out.")
    for name in env.entries:
        if not _VARIABLE_NAME.fullmatch(name):
            raise DefinitionError(f"{name!r} cannot be the name of an environment variable.")


def require_secret_name(task: Task, name: str, *, optional: bool = False) -> None:
    if name in task.config or not optional:
        option(name, task.config.get(name), secret_name)


def refuse_password_in(url: Pieces, instead: str) -> None:
    if _PASSWORD_IN_URL.match("".join("\0" if isinstance(p, Value) else p for p in url)):
        raise DefinitionError(
            f"A password in a URL would be stored on the bus for all its readers. {instead}"
        )


def refuse_secrets_in(task: Task, *names: str) -> None:
    """For inputs that end up on a command line."""
    from headrace.templating.analysis import uses_secret

    for name in filter(task.inputs.__contains__, names):
        templates = (each for each in walk(task.inputs[name]) if isinstance(each, Template))
        if any(uses_secret(each.text) for each in templates):
            raise DefinitionError(
                f"A secret in {name!r} would be on a command line, which every user of the "
                "machine can read. Pass it in env={...}."
            )


def in_project(root: Path, path: object, what: str) -> str:
    """A path that must be shipped with the code, as it is named in the bundle."""
    if not isinstance(path, str | os.PathLike) or "{{" in os.fspath(path):
        raise DefinitionError(f"{what} must be a path, and is read at load time: no template.")
    full = Path(os.path.normpath(root / path))
    if not full.is_relative_to(root):
        raise DefinitionError(
            f"{what} {os.fspath(path)!r} is outside the project's folder, so runners would not "
            "get it. Move it in, or deploy a folder that holds both."
        )
    if not full.exists():
        raise DefinitionError(
            f"{what} {os.fspath(path)!r} does not exist in the project's folder, {root}."
        )
    return full.relative_to(root).as_posix()
