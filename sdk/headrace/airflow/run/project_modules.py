"""Gives each import of a DAG file its own copies of the project's modules."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import Enum
from logging import Logger
from pathlib import Path
from types import BuiltinFunctionType, CellType, FunctionType, GenericAlias, ModuleType, UnionType
from typing import Any

from headrace.execution.project_files import is_project_module

_PLAIN = frozenset([str, int, float, bool, type(None)])
_CONTAINERS = (dict, list, tuple, set, deque, CellType)
_CONSTANT = (
    *(str, bytes, int, float, complex, type(None), type(...), frozenset, range, type, ModuleType),
    *(FunctionType, BuiltinFunctionType, GenericAlias, UnionType, Enum, Logger),
    *(property, classmethod, staticmethod),
)
_CAPSULE = "PyCapsule"  # `from datetime import *` brings one
# Packages whose objects are values, or describe the DAG.
_OF_CONSTANTS = (
    *("airflow", "datetime", "pendulum", "zoneinfo", "dateutil", "decimal", "uuid", "pathlib"),
    *("re", "typing", "__future__", "structlog", "abc", "_abc", "dataclasses"),
)
_installed: set[str] = set()  # the names in sys.modules that the last `isolated` left


@contextmanager
def isolated(given: Mapping[str, ModuleType], root: Path) -> Iterator[dict[str, ModuleType]]:
    """Swaps `given` into sys.modules. On exit, the dict holds the project's new modules."""
    for name in _installed:
        sys.modules.pop(name, None)
    _installed.clear()
    sys.modules.update(given)
    before, added = set(sys.modules), dict[str, ModuleType]()
    try:
        yield added
    finally:
        for name in sys.modules.keys() - before:
            if (module := sys.modules.get(name)) and is_project_module(module, root):
                added[name] = module
        _installed.update(given, added)


def reachable(modules: Mapping[str, ModuleType], more: Iterable[Any]) -> list[Any]:
    """Every object that they hold, through containers and the project's own objects."""
    found = [*more, *(each for module in modules.values() for each in _attributes(module))]
    entered = set()
    for each in found:
        if type(each) not in _PLAIN and id(each) not in entered:
            entered.add(id(each))
            found += _parts(each, modules)
    return found


def has_opaque_object(modules: Mapping[str, ModuleType], found: Iterable[Any]) -> bool:
    """Whether `reachable` found an object whose changes it cannot see, such as a data frame."""
    return any(
        not issubclass(kind, _CONTAINERS + _CONSTANT)
        and kind.__name__ != _CAPSULE
        and kind.__module__ not in modules
        and kind.__module__.partition(".")[0] not in _OF_CONSTANTS
        for kind in set(map(type, found))
    )


def _parts(value: Any, modules: Mapping[str, ModuleType]) -> Iterable[Any]:
    kind = type(value)  # isinstance would evaluate a lazy proxy
    if issubclass(kind, dict):
        return (*value, *value.values())
    if issubclass(kind, list | tuple | set | deque):
        return tuple(value)
    if kind is CellType:
        with suppress(ValueError):  # it is empty
            return (value.cell_contents,)
    if kind is FunctionType and value.__module__ in modules:
        return value.__closure__, value.__defaults__, value.__kwdefaults__
    if (value if issubclass(kind, type) else kind).__module__ in modules:
        return () if hasattr(kind, "task_type") else _attributes(value)  # Airflow writes to tasks
    return ()


def _attributes(value: Any) -> list[Any]:
    return [each for name, each in getattr(value, "__dict__", {}).items() if name[:2] != "__"]
