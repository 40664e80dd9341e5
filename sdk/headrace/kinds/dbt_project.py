"""Which files make up a dbt project, so that they are shipped and its outputs are not."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace.kinds.checks import in_project
from headrace_model.errors import DefinitionError

PACKAGE_LISTS = ("packages.yml", "dependencies.yml")
_SETTINGS = ("dbt_project.yml", "package-lock.yml", "selectors.yml", "catalogs.yml", ".dbtignore")
_FOLDERS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "test-paths": ["tests"],
    "macro-paths": ["macros"],
    "snapshot-paths": ["snapshots"],
    "analysis-paths": ["analyses"],
    "function-paths": ["functions"],
    "docs-paths": [],
    "asset-paths": [],
}
_CREDENTIAL = r"(?:pass|password|passphrase|pwd|token|secret|private_key|access_key)"
_CREDENTIAL_KEY = re.compile(rf"(.*_)?{_CREDENTIAL}", re.IGNORECASE)
# As in postgresql://me:word@host, "host=db password=word" or md:shop?motherduck_token=word.
_CREDENTIAL_INSIDE = re.compile(rf"://[^/@:]*:[^/@]+@|{_CREDENTIAL}=[^\s&;]", re.IGNORECASE)


def files_of(root: Path, project_dir: Any, profiles_dir: Any) -> list[str]:
    """Files and folders, relative to `root`. Profiles elsewhere on the runner are not shipped."""
    project = root / in_project(root, project_dir, "The dbt project")
    paths = list(_parts(root, project, set()))
    if profiles_dir is None or not os.path.isabs(profiles_dir):
        profiles = (project if profiles_dir is None else root / profiles_dir) / "profiles.yml"
        if profiles_dir is not None or profiles.exists():
            _refuse_credentials(root, in_project(root, profiles, "dbt's profiles"))
            paths.append(profiles)
    return sorted({in_project(root, path, "A part of the dbt project") for path in paths})


def _parts(root: Path, project: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(project)
    settings = _read(root, in_project(root, project / "dbt_project.yml", "The file"))
    folders = [name for key, usual in _FOLDERS.items() for name in _list(settings, key, usual)]
    for name in (*_SETTINGS, *PACKAGE_LISTS, *folders):
        if (project / str(name)).exists():
            yield project / str(name)
    for file in filter(Path.exists, (project / name for name in PACKAGE_LISTS)):
        for package in _list(_read(root, in_project(root, file, "The file")), "packages", []):
            if isinstance(package, dict) and not os.path.isabs(local := package.get("local", "/")):
                folder = root / in_project(root, project / local, "The dbt package")
                yield from () if folder in seen else _parts(root, folder, seen)


def _list(settings: Any, key: str, usual: list[str]) -> list[Any]:
    given = settings.get(key) if isinstance(settings, dict) else None
    return given if isinstance(given, list) else usual


def _read(root: Path, file: str, *, as_nodes: bool = False) -> Any:
    import yaml

    try:
        content = (root / file).read_bytes()
        return yaml.compose(content, yaml.SafeLoader) if as_nodes else yaml.safe_load(content)
    except yaml.YAMLError as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise DefinitionError(f"This is not YAML: {problem}.", f"{file}:{line}") from None


def _refuse_credentials(root: Path, file: str) -> None:
    pending, seen = [_read(root, file, as_nodes=True)], set()
    while pending:
        if (node := pending.pop()) is None or node.id == "scalar" or id(node) in seen:
            continue
        seen.add(id(node))
        for key, value in node.value if node.id == "mapping" else ((None, n) for n in node.value):
            pending.append(value)
            is_written = value.id == "scalar" and value.value and "env_var" not in value.value
            if not (key and is_written):
                continue
            if _CREDENTIAL_KEY.fullmatch(str(key.value)) or _CREDENTIAL_INSIDE.search(value.value):
                raise DefinitionError(
                    f"The secret in {key.value!r} would be stored on the bus for all its readers. "
                    """Write "{{ env_var('DBT_ENV_SECRET_DB') }}", and give the task """
                    """env={"DBT_ENV_SECRET_DB": "{{ secret('db') }}"}.""",
                    f"{file}:{key.start_mark.line + 1}",
                )
