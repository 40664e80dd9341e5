"""What the constructors of scripts, wheels, JARs and notebooks share."""

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any

from headrace.extending import StrPath, project_root
from headrace_model.errors import DefinitionError

# The code runs in the worker itself, and may leave it in any state.
ISOLATED = {"isolated": True}


def argument_list(arguments: Sequence[Any]) -> list[Any]:
    if not isinstance(arguments, list | tuple):
        raise DefinitionError(
            'Arguments are a list, with one item for each: ["--day", "{{ ds }}"].'
        )
    return list(arguments)


def files_named(kind: str, path: StrPath, *, is_pattern: bool = True) -> list[str]:
    """The project's files that `path` names, relative to its folder."""
    root = project_root(kind)
    relative = os.path.relpath(os.path.join(root, path), root)
    if relative.split(os.sep)[0] == os.pardir:
        raise DefinitionError(f"{os.fspath(path)!r} is outside the project, so no runner has it.")
    names = sorted(glob.glob(relative, root_dir=root)) if is_pattern else [relative]
    if not (files := [name for name in names if Path(root, name).is_file()]):
        raise DefinitionError(f"There is no file {relative!r} in the project's folder.")
    return files


def require_one_version_of_each(wheels: Iterable[str]) -> None:
    """A pattern also matches what earlier builds left, and old code would run unnoticed."""
    by_package: dict[str, str] = {}
    for name in (PurePath(wheel).name for wheel in wheels):
        if (first := by_package.setdefault(name.partition("-")[0].lower(), name)) != name:
            raise DefinitionError(f"{first} and {name} are one package. Delete or leave out one.")
