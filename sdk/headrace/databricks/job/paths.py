"""Resolves the paths that a job names to local files, and to their names in the code bundle."""

import glob
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from headrace.authoring.checks import refuse_password_in
from headrace.bundles.archive import name_in_bundle
from headrace.bundles.selection import is_outside
from headrace.databricks.loaded_jobs import ReferencedFiles
from headrace.databricks.parsing.fields import Field
from headrace.environments.requirements import files_read_for
from headrace.kinds.scripts import FILES
from headrace.kinds.scripts.mapped_paths import MappedPaths, how_to_map
from headrace.kinds.scripts.notebook_cells import SUFFIXES, find_notebook, notebooks_run_by
from headrace_events.config.databricks import DatabricksSettings
from headrace_model.errors import UsageError

_IS_ABSOLUTE = re.compile(r"/|\w+:/")


class Paths:
    """Its methods raise UsageError."""

    def __init__(self, root: Path, settings: DatabricksSettings, files: ReferencedFiles) -> None:
        self.root = root
        self._files = files
        self._settings = settings
        self._mapped = MappedPaths(settings.paths)

    def mapped(self, path: str) -> str | None:
        return self._mapped.place_of(path)

    def task_config(self) -> dict[str, Any]:
        """What code needs to follow the same mappings. A runner has the project elsewhere."""
        places = self._settings.paths
        for place in places.values():
            refuse_password_in([place], "Leave it out of [databricks.paths].")
        shipped = {
            path: str(relative)
            for path, place in places.items()
            if "://" not in place and not is_outside(relative := self._relative(Path(place)))
        }
        workspace = {k: v for k, v in self._settings.workspace.items() if k in ("user", "id")}
        config = {
            "paths": places,
            "shipped_paths": shipped,
            "workspace": workspace,
            "catalog": self._settings.catalog,
        }
        return {key: value for key, value in config.items() if value}

    def file(self, given: Field, *, is_code: bool = False) -> str:
        local = self._local(given.required(), given.file)
        if not os.path.isfile(local):
            raise self._not_found("file", given.text(), local)
        return self._ship(local, given, is_code=is_code)

    def folder(self, given: Field) -> str:
        local = self._local(given.text("."), given.file)
        if not os.path.isdir(local):
            raise self._not_found("folder", given.text("."), local)
        return str(self._relative(local))

    def matches(self, given: Field) -> list[str]:
        """The files that a library's pattern matches."""
        local = self._local(given.required(), given.file)
        self._files.sought.add(self._relative(local.parent))
        if not (names := sorted(glob.glob(local.name, root_dir=local.parent))):
            raise UsageError(f"{self._not_found('library', given.text(), local)} Build it first.")
        return [self._ship(local.parent / name, given, is_code=False) for name in names]

    def requirements_file(self, written: str, named_by: Field) -> Path:
        """It is not shipped, as its lines travel in the task."""
        local = self._local(written, named_by.file)
        if not os.path.isfile(local):
            raise self._not_found("file", written, local)
        self._files.sought.update(map(self._relative, files_read_for(self.root, str(local))))
        return self._relative(local)

    def notebook(self, given: Field) -> tuple[str, dict[str, dict[str, str]]]:
        """Its name in the bundle, and for each notebook that it reaches, what `%run` finds."""

        def locate(written: str, within: Path) -> Path:
            local = self._local(written, within)
            if found := find_notebook(local):
                return found
            self._files.sought.update(self._relative(Path(f"{local}{each}")) for each in SUFFIXES)
            raise self._not_found("notebook", written, local)

        first = locate(given.required(), Path(given.file))
        runs: dict[str, dict[str, str]] = {}
        name = self._ship(first, given)
        for caller, written, called in notebooks_run_by(first, self.root, locate):
            targets = runs.setdefault(self._ship(caller, given), {})
            targets[written] = self._ship(called, given)
        return name, runs

    def _local(self, path: str, written_in: str | Path) -> Path:
        if "\0" in path:
            raise UsageError(f"{path!r} cannot be a path.")
        if path.startswith(FILES):
            return Path(os.path.normpath(f"{self.root}/{path.removeprefix(FILES)}"))
        if not _IS_ABSOLUTE.match(path):
            return Path(os.path.normpath((self.root / written_in).parent / path))
        if (local := self.mapped(path)) is None or "://" in local:
            raise UsageError(how_to_map(path, "a local folder"))
        return Path(os.path.normpath(local))

    def _not_found(self, what: str, written: str, local: Path) -> UsageError:
        self._files.sought.add(relative := self._relative(local))
        return UsageError(f"The {what} {written!r} is not there: it was looked for at {relative}.")

    def _ship(self, local: Path, named_by: Field, *, is_code: bool = True) -> str:
        self._files.shipped.setdefault(relative := self._relative(local), named_by.where)
        if is_code:
            self._files.code.add(relative)
        return name_in_bundle(relative)

    def _relative(self, local: Path) -> Path:
        return Path(os.path.relpath(local, self.root))


def in_repository(path: str) -> str:
    if _IS_ABSOLUTE.match(path) or ".." in PurePosixPath(os.path.normpath(path)).parts:
        raise UsageError(f"With git_source, {path!r} must be relative to the repository's root.")
    return os.path.normpath(path)
