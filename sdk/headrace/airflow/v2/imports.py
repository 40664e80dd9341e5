"""Serves the modules and names that Airflow 3 moved, and adapts its own as they are imported."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from headrace.airflow.v2.spellings import moved_names

Adaptation = Callable[[ModuleType], None]

# `import airflow` used to import much of these, so files name `airflow.utils.dates` and the like.
_EAGER_PACKAGES = ("", ".utils", ".models", ".operators", ".sensors", ".hooks")
_adaptations: dict[str, list[Adaptation]] = defaultdict(list)
_old_packages: set[str] = set()


def install(adaptations: Iterable[tuple[str, Adaptation]]) -> None:
    """Each adaptation is given the module of that name, now or when it is imported."""
    for name in {*moved_names(), *(f"airflow{package}" for package in _EAGER_PACKAGES)}:
        _adaptations[name].append(_add_old_names)
        _old_packages.update(_removable_parents(name))
    for name, adaptation in adaptations:
        _adaptations[name].append(adaptation)
    for name in _adaptations.keys() & sys.modules.keys():
        _adapt(sys.modules[name])
    sys.meta_path.insert(0, _Finder)


def _removable_parents(name: str) -> Iterable[str]:
    """A provider may have lost its `operators`, but if it is missing itself, that is an error."""
    while "." in (name := name.rpartition(".")[0]):
        if not name.startswith("airflow.providers") or name.endswith((".operators", ".sensors")):
            yield name


def _adapt(module: ModuleType) -> None:
    for adaptation in _adaptations.get(module.__name__, ()):
        adaptation(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in _adaptations and name not in _old_packages:
            return None
        if (spec := PathFinder.find_spec(name, path)) is None:
            is_old = name in moved_names() or name in _old_packages
            loader: Any = _OldModuleLoader
            return ModuleSpec(name, loader, is_package=name in _old_packages) if is_old else None
        if spec.origin:
            spec.loader = _AdaptingLoader(name, spec.origin)
        return spec


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adapt(module)


class _OldModuleLoader:
    @staticmethod
    def create_module(spec: ModuleSpec) -> None: ...

    exec_module = staticmethod(_adapt)


def _add_old_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_attribute, module, vars(module).get("__getattr__"))


def _attribute(module: ModuleType, usual: Callable[[str], Any] | None, name: str) -> Any:
    if target := moved_names().get(module.__name__, {}).get(name):
        return _imported(target)
    if usual:
        with suppress(AttributeError):
            return usual(name)
    inner = f"{module.__name__}.{name}"
    is_package = "__path__" in vars(module) and not name.startswith("_")
    if is_package and (inner in sys.modules or find_spec(inner)):
        return import_module(inner)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def _imported(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    try:
        return getattr(__import__(module, fromlist=[name]), name)
    except AttributeError:  # which Python would report as a fault of the old module
        raise ImportError(f"cannot import name {name!r} from {module!r}", name=module) from None
