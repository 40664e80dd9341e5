"""Checks options where they are written. A check gives the value to keep, or raises BadValue."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any

from headrace_model.durations import parse_duration
from headrace_model.errors import BadValue, DefinitionError, suggest

Checks = Mapping[str, Callable[[Any], Any]]

# What Airflow calls it.
_OTHER_NAMES = {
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
            hint = suggest(_OTHER_NAMES.get(name, name), known)
            raise DefinitionError(f"There is no option {name!r} here. {hint}")
        try:
            options[name] = known[name](value)
        except BadValue as problem:
            raise DefinitionError(f"The option {name!r} is wrong. {problem}") from None
    return options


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
