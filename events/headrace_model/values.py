"""JSON data: what passes between tasks. `headrace.values` turns typed values into it."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from headrace_model import limits
from headrace_model.errors import BadValue

DEEPEST = 200
MARK = "$headrace."  # starts each key that is Headrace's own
TABLE, ARRAY = f"{MARK}table", f"{MARK}array"  # the only key of what stands for one
TYPE_NOTES = f"{MARK}types"  # among a task's named values: which were typed, and as what
REPORTS = f"{MARK}reports"  # among them too
APPROVAL = f"{MARK}approval"  # and so is what a task asks of a person, while it waits
_NOTES = (TYPE_NOTES, REPORTS, APPROVAL)


def without_notes(values: dict[str, Any] | None) -> dict[str, Any]:
    return {key: value for key, value in (values or {}).items() if key not in _NOTES}


def to_json(value: object, what: str, limit: int = limits.VALUE_BYTES) -> bytes:
    """Encode a value, refusing whatever would not come back as it went in (tuples aside)."""
    plain = _plain(value, what, [])
    try:
        data = msgspec.json.encode(plain)
    except UnicodeEncodeError as error:
        raise BadValue(f"{what} holds text that is not valid Unicode: {error.reason}.") from None
    limits.require_size(what, len(data), limit)
    return data


def _plain(value: object, what: str, path: list[str | int]) -> object:
    """`value` made of exact built-in types: a subclass, such as a StrEnum, gives its base."""
    if value is None or type(value) in (str, int, bool):
        return value
    if len(path) > DEEPEST:
        raise BadValue(f"{what} contains itself, or is nested more than {DEEPEST} deep.")
    if isinstance(value, float):
        if not math.isfinite(value):
            raise _not_json(what, path, f"is {value}", "Use None instead.")
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, list | tuple):
        return [_plain(item, what, [*path, index]) for index, item in enumerate(value)]
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise _not_json(what, path, f"has the key {key!r:.40}", "Keys must be text.")
        return {str.__str__(key): _plain(item, what, [*path, key]) for key, item in value.items()}
    fix = "Convert it to text, a number, a bool, None, or a list or dict of those."
    raise _not_json(what, path, f"is of type {type(value).__name__}", fix)


def _not_json(what: str, path: Sequence[str | int], problem: str, fix: str) -> BadValue:
    place = f"the part at {_subscripts(path)}" if path else "it"
    return BadValue(f"{what} is not JSON data: {place} {problem}. {fix}")


def pick(value: Any, path: Sequence[str | int], what: str) -> Any:
    """The part of a value that subscripts name."""
    for depth, step in enumerate(path):
        try:
            value = value[step]
        except (LookupError, TypeError):
            raise BadValue(f"{what} has nothing at {_subscripts(path[: depth + 1])}.") from None
    return value


def _subscripts(path: Sequence[str | int]) -> str:
    return "".join(f"[{step!r}]" for step in path)
