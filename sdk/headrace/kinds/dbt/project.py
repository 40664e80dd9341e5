"""Which files make up a dbt project, so that they are shipped and its outputs are not."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from headrace.extending import checks
from headrace_model.errors import DefinitionError

PROJECT_FILE = "dbt_project.yml"
PROFILES_FILE = "profiles.yml"
PACKAGE_LISTS = ("packages.yml", "dependencies.yml")
_SETTINGS = (PROJECT_FILE, "vars.yml", "package-lock.yml", "selectors.yml", "catalogs.yml")
_FOLDERS = {
    "model-paths": ["models"],
    "seed-paths": ["seeds"],
    "test-paths": ["tests"],
    "macro-paths": ["macros"],
    "snapshot-paths": ["snapshots"],
    "analysis-paths": ["analyses"],
    "function-paths": ["functions"],
    "osi-paths": ["osi", "OSI"],
}
_OUTPUTS = {"target-path": "target", "log-path": "logs", "packages-install-path": "dbt_packages"}
_YAML = (".yml", ".yaml")
_DEFINITIONS = (*_YAML, ".sql", ".py", ".md", ".jinja", ".jinja2", ".j2")
_GIVING_A_SECRET = """and give the task env={"DBT_ENV_SECRET_DB": "{{ secret('db') }}"}"""


def files_of(
    root: Path, project_dir: Any, profiles_dir: Any, giving_a_secret: str = _GIVING_A_SECRET
) -> list[str]:
    """The files and folders that must be shipped, relative to `root`. `other_files` follow them.

    Profiles elsewhere on the runner are not shipped.
    """
    project = root / checks.in_project(root, project_dir, "The dbt project")
    paths = list(_parts(root, project, set()))
    with_logins = [path for path in paths if path.name in (*PACKAGE_LISTS, "package-lock.yml")]
    if profiles_dir is None or not os.path.isabs(profiles_dir):
        profiles = (project if profiles_dir is None else root / profiles_dir) / PROFILES_FILE
        if profiles_dir is not None or profiles.exists():
            with_logins.append(root / checks.in_project(root, profiles, "dbt's profiles"))
    for path in with_logins:
        _refuse_credentials(root, checks.in_project(root, path, "The file"), giving_a_secret)
    paths += with_logins
    return sorted({checks.in_project(root, path, "A part of the dbt project") for path in paths})


def installed_packages(root: Path, project_dir: Path) -> Iterator[str]:
    """The parts of each package that `dbt deps` has put in the project."""
    settings = _read(root, (project_dir / PROJECT_FILE).as_posix())
    folder = _get(settings, "packages-install-path", _OUTPUTS["packages-install-path"])
    for file in sorted((root / project_dir / folder).glob(f"*/{PROJECT_FILE}")):
        names = (PROJECT_FILE, *_folders(_read(root, str(file))))
        paths = filter(Path.exists, (file.parent / name for name in names))
        yield from (checks.in_project(root, path, "A dbt package") for path in paths)


def files_to_run(root: Path, project_dir: str) -> list[str]:
    """All that dbt is given of a project that was shipped to `root`, but its profiles."""
    paths = _parts(root, root / checks.in_project(root, project_dir, "The dbt project"), set())
    named = {checks.in_project(root, path, "A part of the dbt project") for path in paths}
    others = (each for path in named for each in other_files(root, Path(path)))
    return sorted(named | {each.as_posix() for each in others})


def other_files(root: Path, file: Path) -> Iterator[Path]:
    """The rest of the project, if `file` is its dbt_project.yml: new versions of dbt read more.

    Data, keys and YAML that holds a credential often lie there too, and are left out.
    """
    if file.name != PROJECT_FILE:
        return
    project, settings = root / file.parent, _read(root, file.as_posix())
    # The folders for models and the like are shipped whole.
    skipped = _outputs(project, settings) | {project / name for name in _folders(settings)}
    # A template could name any folder for the seeds.
    has_template = "{{" in str(_get(settings, "seed-paths", []))
    suffixes = (*_DEFINITIONS, ".csv") if has_template else _DEFINITIONS
    for path in _files_in(project, suffixes, skipped):
        if not _is_private(root, path):
            yield path.relative_to(root)


def node_files(root: Path, file: Path, read_patterns: Callable[[Path], Any]) -> Iterator[Path]:
    """The models, seeds, tests and the like, if `file` is a dbt_project.yml."""
    if file.name != PROJECT_FILE:
        return
    project, settings = root / file.parent, _read(root, file.as_posix())
    ignored = read_patterns(project / ".dbtignore")
    for name in _folders(settings):
        has_seeds = name in _get(settings, "seed-paths", _FOLDERS["seed-paths"])
        suffixes = (".csv", *_YAML) if has_seeds else _DEFINITIONS
        for path in _files_in(project / name, suffixes, _outputs(project, settings)):
            if not ignored.match_file(os.path.relpath(path, project)):
                yield Path(os.path.relpath(path, root))


def _outputs(project: Path, settings: Any) -> set[Path]:
    names = (*_OUTPUTS.values(), *(_get(settings, key, name) for key, name in _OUTPUTS.items()))
    return {project / name for name in names}


def _files_in(top: Path, suffixes: tuple[str, ...], skipped: set[Path]) -> Iterator[Path]:
    for parent, folders, names in os.walk(top):
        folders[:] = (name for name in folders if _holds_definitions(Path(parent, name), skipped))
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in suffixes and path.is_file():
                yield path


def _holds_definitions(folder: Path, skipped: set[Path]) -> bool:
    is_environment = any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    is_foreign = folder.name.startswith(".") or folder.name in ("node_modules", "site-packages")
    return not (folder in skipped or is_foreign or is_environment)


def _is_private(root: Path, path: Path) -> bool:
    if path.suffix.lower() not in _YAML:
        return False
    try:
        _refuse_credentials(root, path.relative_to(root).as_posix())
    except (DefinitionError, OSError):  # or it cannot be checked
        return True
    return path.name == PROFILES_FILE


def _parts(root: Path, project: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(project)
    settings = _read(root, checks.in_project(root, project / PROJECT_FILE, "The file"))
    for name in (*_SETTINGS, ".dbtignore", *PACKAGE_LISTS, *_folders(settings)):
        if (project / name).exists():
            yield project / name
    for file in filter(Path.exists, (project / name for name in PACKAGE_LISTS)):
        for package in _get(_read(root, checks.in_project(root, file, "The file")), "packages", []):
            if isinstance(package, dict) and not os.path.isabs(local := package.get("local", "/")):
                folder = root / checks.in_project(root, project / local, "The dbt package")
                yield from () if folder in seen else _parts(root, folder, seen)


def _folders(settings: Any) -> list[str]:
    own_keys = settings if isinstance(settings, dict) else ()
    keys = {*_FOLDERS, *(key for key in own_keys if str(key).endswith("-paths"))}
    return [str(name) for key in keys for name in _get(settings, key, _FOLDERS.get(key, []))]


def _get(settings: Any, key: str, default: Any) -> Any:
    given = settings.get(key) if isinstance(settings, dict) else None
    return given if isinstance(given, type(default)) else default


def _read(root: Path, file: str, *, as_nodes: bool = False) -> Any:
    import yaml

    try:
        content = (root / file).read_bytes()
        return yaml.compose(content, yaml.SafeLoader) if as_nodes else yaml.safe_load(content)
    except yaml.YAMLError as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise DefinitionError(f"This is not YAML: {problem}.", f"{file}:{line}") from None


def _refuse_credentials(root: Path, file: str, giving_a_secret: str = "") -> None:
    from headrace.kinds.dbt.credentials import find_credential

    if key := find_credential(_read(root, file, as_nodes=True)):
        name = key.value if key.id == "scalar" else "this list"
        raise DefinitionError(
            f"The secret in {name!r} would be stored on the bus for all its readers. "
            """Write "{{ env_var('DBT_ENV_SECRET_DB') }}", with no default, """
            f"{giving_a_secret}.",
            f"{file}:{key.start_mark.line + 1}",
        )
