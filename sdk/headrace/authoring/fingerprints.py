"""Digests of a task's function and of the values that it captures.

A function cannot be stored, so a worker builds the workflow again to get it. The fingerprint in
the spec lets the worker prove that it has the function that was deployed. Stored specs hold these
digests, so they must not depend on the machine or on the version of Python or of a library.
"""

import dis
import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from headrace.execution.project_files import is_project_file, is_project_module
from headrace_model.names import derive_id

FUNCTION = ""  # in a fingerprint, the entry for the function itself
_DEPTH = 12  # values are followed this far, which also ends cycles
_PRINTABLE = {"bool", "bytearray", "bytes", "complex", "Decimal", "float", "Fraction", "NoneType"}
_PRINTABLE |= {"range", "UUID", "ZoneInfo"}  # by name, so that none of their modules is imported
_CLOCKS = {"monotonic", "now", "perf_counter", "time", "utcnow"}


def qualified_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", type(function).__qualname__)


class Fingerprinter:
    """It follows plain data and the project's own functions and objects.

    A library's object counts by its type alone, as a client or a logger holds things that differ
    on every machine, unless `inspects_libraries`.
    """

    def __init__(
        self, root: str, deployed_root: str | None = None, *, inspects_libraries: bool = False
    ) -> None:
        self.captures_root = False  # whether a captured path lies in the project's folder
        self._root = root
        self._roots = sorted({root, os.path.realpath(root), deployed_root or root}, key=len)[::-1]
        self._inspects_libraries = inspects_libraries
        self._digests: dict[tuple[int, int], tuple[str, object]] = {}  # which keeps ids in use

    def fingerprint(self, function: Callable[..., Any]) -> dict[str, str]:
        """A digest for the function, and one for each thing that it captures, by name."""
        name, parts = self._name_and_parts(function)
        digests = {key: derive_id(self._describe(part, _DEPTH)) for key, part in parts.items()}
        return {FUNCTION: derive_id(name)} | digests

    def _describe(self, value: Any, depth: int) -> str:
        if (text := self._as_text(value)) is not None:
            return text
        if not depth:
            return "..."
        if (key := (id(value), depth)) not in self._digests:
            self._digests[key] = derive_id(*self._contents(value, depth - 1)), value
        return self._digests[key][0]

    def _as_text(self, value: Any) -> str | None:
        kind = type(value)  # isinstance would wake a lazy proxy
        if issubclass(kind, Enum):
            return f"{kind.__qualname__}.{value.name}"
        if issubclass(kind, str | PurePath):
            text = given = os.fspath(value)
            for root in self._roots:  # a runner unpacks the project somewhere else
                text = text.replace(root, "\0")
            self.captures_root |= text != given
            return ascii(text[:])
        if issubclass(kind, int):
            return hex(value)
        if issubclass(kind, date | time | timedelta) or kind.__name__ in _PRINTABLE:
            return ascii(str(value))
        if kind is re.Pattern:
            return ascii((value.pattern, value.flags))
        return value.__name__ if kind is ModuleType and value.__name__.isidentifier() else None

    def _contents(self, value: Any, depth: int) -> Iterable[str]:
        kind, describe = type(value), partial(self._describe, depth=depth)
        if issubclass(kind, dict):
            return "dict", *sorted(f"{describe(k)}:{describe(v)}" for k, v in dict.items(value))
        if issubclass(kind, set | frozenset):
            return "set", *sorted(map(describe, value))
        if issubclass(kind, list | tuple | deque):
            return "list", *map(describe, value)
        name, parts = self._name_and_parts(value)
        return name, *(f"{key}={describe(parts[key])}" for key in sorted(parts))

    def _name_and_parts(self, value: Any) -> tuple[str, Mapping[str, Any]]:
        kind = type(value)
        if kind is FunctionType and is_project_file(value.__code__.co_filename, self._root):
            code = value.__code__
            file = code.co_filename.removeprefix(self._root)
            # Two lambdas on one line differ only in their code, which depends on Python's version.
            body = {"code": (code.co_code, code.co_names, code.co_consts)}
            parts = _captured_by(value) | (body if self._inspects_libraries else {})
            return f"{file}:{code.co_firstlineno}:{code.co_name}", parts
        if kind is MethodType:
            return "method", {"self": value.__self__, "method": value.__func__}
        if issubclass(kind, partial):
            return "partial", {"func": value.func, "args": value.args, **value.keywords}
        if issubclass(kind, type):
            is_local = "<locals>" in value.__qualname__ and self._is_own(value)
            members = {k: v for k, v in vars(value).items() if is_local and k[0] != "_"}
            return value.__qualname__, members
        if self._is_own(kind) or kind is SimpleNamespace:
            return "object", {"class": kind, **_without_clock_variables(attributes_of(value), kind)}
        attributes = {} if kind is ModuleType else attributes_of(value)
        if "__wrapped__" in attributes and not self._inspects_libraries:  # a library's decorator
            return "wrapper", {"function": attributes["__wrapped__"]}
        name = value.__name__ if kind is FunctionType else kind.__name__
        if not self._inspects_libraries:
            return "library", {}
        return name, _captured_by(value) if kind is FunctionType else attributes

    def _is_own(self, kind: type) -> bool:
        return is_project_module(sys.modules.get(kind.__module__), self._root)


def _captured_by(function: Any) -> dict[str, Any]:
    code = function.__code__
    positional = code.co_varnames[: code.co_argcount]
    captured = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it was never assigned
            captured[name] = cell.cell_contents
    return _without_clock_variables(captured, function) | (function.__kwdefaults__ or {})


def attributes_of(value: Any) -> dict[str, Any]:
    """Those in its `__dict__` and its slots, read without running any of its own code."""
    with suppress(Exception):
        state: Any = object.__getstate__(value)
        parts = state if isinstance(state, tuple) else [state]
        return {str(name): each for part in parts for name, each in (part or {}).items()}
    return {}


def _without_clock_variables(values: dict[str, Any], owner: FunctionType | type) -> dict[str, Any]:
    """Of what a function captures, or of an instance's attributes, those that keep no time.

    A rate limiter's or a token's time starts from another value in every process, and the code
    itself updates it. So it says nothing about which function was deployed.
    """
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
