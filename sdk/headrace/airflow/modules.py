"""Keeps the project's modules that one import of a DAG file made from all other imports."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeGuard

_PLAIN = frozenset([str, int, float, bool, type(None)])
_made: set[str] = set()  # the names in sys.modules that the latest use has left


def is_in_project(path: str, root: Path) -> bool:
    return path.startswith(f"{root}/") and "site-packages" not in path


@contextmanager
def only(given: Mapping[str, ModuleType], root: Path) -> Iterator[dict[str, ModuleType]]:
    """In place of the latest use's. What it gives holds, afterwards, those imported meanwhile."""
    for name in _made:
        sys.modules.pop(name, None)
    _made.clear()
    sys.modules.update(given)
    before, added = set(sys.modules), dict[str, ModuleType]()
    try:
        yield added
    finally:
        for name in sys.modules.keys() - before:
            if _is_own(module := sys.modules.get(name), root):
                added[name] = module
        _made.update(given, added)


def _is_own(module: object, root: Path) -> TypeGuard[ModuleType]:
    names = getattr(module, "__dict__", {})
    places = [names["__file__"]] if names.get("__file__") else []
    with suppress(KeyError, TypeError):  # the path of a namespace package needs its parent
        places = places or list(names["__path__"])
    return any(is_in_project(str(place), root) for place in places)


def contents(modules: Mapping[str, ModuleType], more: Iterable[Any]) -> list[Any]:
    """All that they hold, through containers and the project's own objects."""
    found = [*more, *(each for module in modules.values() for each in _attributes(module))]
    entered = set()
    for each in found:
        if type(each) not in _PLAIN and id(each) not in entered:
            entered.add(id(each))
            found += _parts(each, modules)
    return found


def _parts(value: Any, modules: Mapping[str, ModuleType]) -> Iterable[Any]:
    kind = type(value)  # isinstance would wake a lazy proxy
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
