"""Compares two values as they are: text that looks like a number stays text."""

import operator
from collections.abc import Callable
from datetime import date
from typing import Any

from headrace.kinds.call import Call, Completion
from headrace_model.errors import BadValue


def _equal(left: Any, right: Any) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda left, right: left in right,
    "not in": lambda left, right: left not in right,
}


def execute(call: Call) -> Completion:
    op = call.task.config["op"]
    # A date parameter is compared as the ISO text that it was given as.
    left, right = (
        side.isoformat() if isinstance(side, date) else side
        for side in (call.input("left"), call.input("right"))
    )
    try:
        holds = OPERATORS[op](left, right)
    except TypeError:
        raise BadValue(
            f"Cannot tell whether {left!r:.60} {op} {right!r:.60}: one is {type(left).__name__} "
            f"and the other {type(right).__name__}. Convert one, as in {{{{ value | int }}}}."
        ) from None
    print(f"{left!r:.200} {op} {right!r:.200} is {holds}")
    return Completion(holds, chosen=("true" if holds else "false",))
