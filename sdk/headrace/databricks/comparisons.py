"""The operators of a condition_task. Two compare text, and the others numbers."""

import operator
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from headrace_model.errors import BadValue

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "EQUAL_TO": operator.eq,
    "NOT_EQUAL": operator.ne,
    "GREATER_THAN": operator.gt,
    "GREATER_THAN_OR_EQUAL": operator.ge,
    "LESS_THAN": operator.lt,
    "LESS_THAN_OR_EQUAL": operator.le,
}


def compare(left: str, op: str, right: str) -> bool:
    if op in ("EQUAL_TO", "NOT_EQUAL"):
        return COMPARISONS[op](left, right)
    return COMPARISONS[op](_number(left, op), _number(right, op))


def _number(text: str, op: str) -> Decimal:
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    raise BadValue(f"{op} compares numbers, and {text!r:.60} is not one.")
