"""Tells the project's own code from that of libraries."""

import os
import sys
from contextlib import suppress
from types import ModuleType


def is_project_file(path: str, root: os.PathLike[str] | str) -> bool:
    """A virtual environment may lie inside the project's folder, and is not part of it."""
    return path.startswith(f"{root}/") and "site-packages" not in path


def is_project_module(module: object, root: os.PathLike[str] | str) -> bool:
    names = getattr(module, "__dict__", {})
    places = [names["__file__"]] if names.get("__file__") else []
    with suppress(KeyError, TypeError):  # the path of a namespace package needs its parent
        places = places or list(names["__path__"])
    return any(is_project_file(str(place), root) for place in places)


def project_modules(root: os.PathLike[str] | str) -> dict[str, ModuleType]:
    """Those that are imported now."""
    return {
        name: each for name, each in sys.modules.copy().items() if is_project_module(each, root)
    }
