"""The operators, filters, tests and methods of the template language that an expression may use.

A service evaluates them on data from outside, so each takes time and memory in proportion to its
input. Where a template would make up a value, such as the text "None", they fail instead.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any

Operations = Mapping[str, Callable[..., Any]]

_LONGEST_TEXT = 1_000_000
_LARGEST_NUMBER = 1e100
_MOST_DIGITS = 100
_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    dict: "an object",
}


def kind_of(value: object) -> str:
    return _KINDS.get(type(value), "a list")


def _text(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise TypeError(f"{kind_of(value)} cannot be used as text")
    return str(value)


def _number(value: Any) -> Any:
    if not isinstance(value, int | float):
        raise TypeError(f"{kind_of(value)} cannot be used as a number")
    if not abs(value) < _LARGEST_NUMBER:
        raise ValueError("a number is too large")
    return value


def _require_length(length: int) -> None:
    if length > _LONGEST_TEXT:
        raise ValueError(f"it would make text of more than {_LONGEST_TEXT:,} characters")


def join(values: Iterable[Any], separator: Any = "") -> str:
    texts, between = list(map(_text, values)), _text(separator)
    _require_length(sum(map(len, texts)) + len(between) * (len(texts) - 1))
    return between.join(texts)


def _replace(value: Any, old: Any, new: Any) -> str:
    text, old, new = _text(value), _text(old), _text(new)
    _require_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


def _arithmetic(calculate: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: calculate(_number(left), _number(right))


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, str) and isinstance(right, str):
        return join((left, right))
    return _number(left) + _number(right)


def _round(value: Any, precision: int = 0) -> Any:
    if abs(precision) > _MOST_DIGITS:
        raise ValueError(f"it cannot round to more than {_MOST_DIGITS} digits")
    return round(_number(value), precision)


def _int(value: Any) -> int:
    try:
        return int(value)
    except ValueError:
        return int(float(value))  # such as "42.5"


def _ignoring_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _pick(values: Any, index: int) -> Any:
    if not values:
        raise ValueError("there is no item to take")
    return list(values)[index]


OPERATORS: Operations = {
    "+": _add,
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(operator.truediv),
    "//": _arithmetic(operator.floordiv),
    "%": _arithmetic(operator.mod),
}
SIGNS: Operations = {"-": operator.neg, "+": operator.pos, "not": operator.not_}
COMPARISONS: Operations = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lteq": operator.le,
    "gt": operator.gt,
    "gteq": operator.ge,
    "in": lambda item, among: item in among,
    "notin": lambda item, among: item not in among,
}
FILTERS: Operations = {
    "abs": lambda value: abs(_number(value)),
    "ds": lambda value: date.fromisoformat(_text(value)[: len("2026-03-01")]).isoformat(),
    "first": lambda values: _pick(values, 0),
    "float": lambda value: _number(float(value)),
    "int": _int,
    "join": join,
    "last": lambda values: _pick(values, -1),
    "length": len,
    "list": lambda values: [*values],
    "lower": lambda value: _text(value).lower(),
    "max": lambda values: max(values, key=_ignoring_case),
    "min": lambda values: min(values, key=_ignoring_case),
    "replace": _replace,
    "round": _round,
    "string": _text,
    "sum": lambda values: sum(map(_number, values)),
    "trim": lambda value: _text(value).strip(),
    "upper": lambda value: _text(value).upper(),
}
TESTS: Operations = {
    "boolean": lambda value: isinstance(value, bool),
    "divisibleby": lambda value, divisor: _number(value) % _number(divisor) == 0,
    "even": lambda value: _number(value) % 2 == 0,
    "false": lambda value: value is False,
    "integer": lambda value: type(value) is int,
    "mapping": lambda value: isinstance(value, dict),
    "none": lambda value: value is None,
    "number": lambda value: isinstance(value, int | float),
    "odd": lambda value: _number(value) % 2 == 1,
    "string": lambda value: isinstance(value, str),
    "true": lambda value: value is True,
}


def _only(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it needs {_KINDS[kind]}, and was given {kind_of(value)}")
    return value


METHODS: Operations = {
    "endswith": lambda text, suffix: _only(str, text).endswith(suffix),
    "get": lambda fields, name, default=None: _only(dict, fields).get(name, default),
    "lower": lambda text: _only(str, text).lower(),
    "replace": lambda text, old, new: _replace(_only(str, text), old, new),
    "split": lambda text, separator=None, most=-1: _only(str, text).split(separator, most),
    "startswith": lambda text, prefix: _only(str, text).startswith(prefix),
    "strip": lambda text: _only(str, text).strip(),
    "upper": lambda text: _only(str, text).upper(),
}
