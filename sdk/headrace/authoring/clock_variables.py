"""Finds the variables in which code keeps the time, as a rate limiter or an expiring token does.

Such a variable starts from another value in every process, and the code itself updates it. So it
says nothing about which function was deployed.
"""

import dis
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from types import CodeType, FunctionType
from typing import Any

_CLOCKS = {"monotonic", "now", "perf_counter", "time", "utcnow"}


def without_clock_variables(values: dict[str, Any], owner: FunctionType | type) -> dict[str, Any]:
    """`values` are what a function captures, or the attributes of an instance of a class."""
    return {
        name: value
        for name, value in values.items()
        if type(value) not in (float, datetime) or not _is_set_from_clock(name, owner)
    }


def _is_set_from_clock(name: str, owner: FunctionType | type) -> bool:
    if isinstance(owner, FunctionType):
        return name in _assigned_near_clock_call(owner.__code__, "STORE_DEREF")
    return any(name in _assigned_near_clock_call(each, "STORE_ATTR") for each in _methods(owner))


def _methods(kind: type) -> Iterable[CodeType]:
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if type(member) is FunctionType and name not in ("__init__", "__post_init__"):
                yield member.__code__


@cache
def _assigned_near_clock_call(code: CodeType, instruction: str) -> set[str]:
    if _CLOCKS.isdisjoint(code.co_names):
        return set()
    return {each.argval for each in dis.get_instructions(code) if each.opname == instruction}
