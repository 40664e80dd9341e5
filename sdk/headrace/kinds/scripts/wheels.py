"""What must hold of the wheels that one task names."""

from collections.abc import Iterable
from pathlib import PurePath

from headrace_model.errors import DefinitionError


def require_one_version_of_each(wheels: Iterable[str]) -> None:
    """A pattern also matches what earlier builds left, and old code would run unnoticed."""
    by_package: dict[str, str] = {}
    for name in (PurePath(wheel).name for wheel in wheels):
        if (first := by_package.setdefault(name.partition("-")[0].lower(), name)) != name:
            raise DefinitionError(f"{first} and {name} are one package. Delete or leave out one.")
