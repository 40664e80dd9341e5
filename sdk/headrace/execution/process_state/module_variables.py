"""Tells whether the variables of the project's modules have changed, without copying their data."""

from pathlib import Path
from typing import Any

from headrace.execution.project_files import project_modules

_DEPTH = 3  # a module's variable, its attribute, and that one's size


def summarise(root: Path) -> list[Any]:
    """A value that is the same for as long as they are."""
    modules = project_modules(root)

    def summary(value: Any, depth: int) -> Any:
        kind = type(value)  # isinstance would evaluate a lazy proxy
        if issubclass(kind, dict | list | set):
            items = value.values() if issubclass(kind, dict) else value
            return len(value), hash(tuple(map(id, items)))
        if kind.__name__ == "_lru_cache_wrapper":
            return value.cache_info().currsize
        owner = value if issubclass(kind, type) or kind.__name__ == "function" else kind
        if not depth or owner.__module__ not in modules:
            return id(value)
        return id(value), variables_of(value, depth - 1)

    def variables_of(owner: Any, depth: int) -> list[Any]:
        named = getattr(owner, "__dict__", {})
        return [summary(each, depth) for name, each in named.items() if name[:2] != "__"]

    return [variables_of(modules[name], _DEPTH - 1) for name in sorted(modules)]
