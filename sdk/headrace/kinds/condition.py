"""Compares two values as they are: text that looks like a number stays text.

Times are the exception. They travel as text, and one instant can be written in many ways.
"""

import operator
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

from headrace.extending import Call, Completion, add_condition, templated
from headrace_model.errors import BadValue, DefinitionError
from headrace_model.times import parse_moment

_TIME = re.compile(
    r"(?P<iso>\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6}(?P<finer>\d*))?)?[Z+:\d-]*)?)"
    r"((?<=[+-]\d\d:\d\d)\[[\w/+-]+\])?"  # a task's datetime names its zone after the offset
)


def _equal(left: Any, right: Any) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda left, right: left in right,
    "not in": lambda left, right: left not in right,
}


def condition(left: Any, op: str, right: Any, name: str | None = None, **options: Any) -> Any:
    """An if/else with no code: `.true >> a`, `.false >> b`. Text with `{{ }}` is a template."""
    if not isinstance(op, str) or op not in _OPERATORS:
        raise DefinitionError(f"{op!r} is not an operator. Use one of: {', '.join(_OPERATORS)}.")
    sides = {"left": templated(left), "right": templated(right)}
    return add_condition("condition", sides, {"op": op}, name=name, **options)


def execute(call: Call) -> Completion:
    op, timezone = call.task.config["op"], str(call.context.logical_time.tzinfo)
    left, right = (
        side.isoformat() if isinstance(side, date) else side
        for side in (call.input("left"), call.input("right"))
    )
    try:
        holds = _holds(left, op, right, timezone)
    except TypeError:
        raise BadValue(
            f"Cannot tell whether {left!r:.60} {op} {right!r:.60}: one is {type(left).__name__} "
            f"and the other {type(right).__name__}. Convert one, as in {{{{ value | int }}}}."
        ) from None
    print(f"{left!r:.200} {op} {right!r:.200} is {holds}")
    return Completion(holds, chosen=("true" if holds else "false",))


def _holds(left: Any, op: str, right: Any, timezone: str) -> bool:
    if op in ("in", "not in"):
        if isinstance(right, list):
            return any(_holds(left, "==", each, timezone) for each in right) == (op == "in")
    elif (first := _instant(left, timezone)) and (second := _instant(right, timezone)):
        left, right = first, second
    return _OPERATORS[op](left, right)


def _instant(value: Any, timezone: str) -> tuple[datetime, str] | None:
    """With the digits that are finer than a datetime."""
    text = value.isoformat() if isinstance(value, date) else value
    if not (isinstance(text, str) and (time := _TIME.fullmatch(text))):
        return None
    try:
        return parse_moment(time["iso"], timezone), (time["finer"] or "").rstrip("0")
    except BadValue:  # it only has the shape of one
        return None
