"""The requirements of a project that sets none: its pyproject.toml's, at uv.lock's versions."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from headrace.environments.requirements import UNLESS_MET, RequirementFiles, read_requirement_files
from headrace.environments.store import EnvironmentStore
from headrace_model.errors import DefinitionError

PYPROJECT, LOCK = "pyproject.toml", "uv.lock"


class _Index(Struct):
    url: str
    default: bool = False


class _Uv(Struct):
    index: list[_Index] = []
    sources: dict[str, dict[str, Any] | list[dict[str, Any]]] = {}


class _Tools(Struct):
    uv: _Uv = msgspec.field(default_factory=_Uv)


class _Project(Struct):
    dependencies: list[str] = []


class _File(Struct):
    project: _Project = msgspec.field(default_factory=_Project)
    tool: _Tools = msgspec.field(default_factory=_Tools)


async def requirements_of_pyproject(root: Path, store: EnvironmentStore) -> RequirementFiles:
    if not (root / PYPROJECT).is_file():
        return {}
    try:
        file = msgspec.convert(tomllib.loads((root / PYPROJECT).read_text("utf-8-sig")), _File)
    except (ValueError, msgspec.ValidationError, OSError) as error:
        raise DefinitionError(f"{PYPROJECT} cannot be read: {error}.") from None
    lines = [each for each in file.project.dependencies if _name_in(each) != "headrace"]
    if not lines:
        return {}
    if (root / LOCK).is_file():  # the lines stay, in case the lock is older than they are
        lines += await store.locked_in(root)
    _require_sources(file.tool.uv, lines)
    lines += [
        f"--{'' if each.default else 'extra-'}index-url {each.url}" for each in file.tool.uv.index
    ]
    return read_requirement_files(root, lines) | {UNLESS_MET: b""}


def _require_sources(uv: _Uv, lines: list[str]) -> None:
    """Or a stranger's package of the same name would be installed from the public index."""
    placed = {_name_in(line) for line in lines if "@" in line}
    for name, sources in uv.sources.items():
        is_in_an_index = all(
            "index" in each for each in ([sources] if isinstance(sources, dict) else sources)
        )
        if not is_in_an_index and _name_in(name) in set(map(_name_in, lines)) - placed:
            raise DefinitionError(
                f"{name} is in [tool.uv.sources]. For a git or URL source, run `uv lock`. For a "
                "folder, build a wheel and name it in `requirements`."
            )


def _name_in(line: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", line.strip())[0]).lower()
