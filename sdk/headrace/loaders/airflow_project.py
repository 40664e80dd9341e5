"""The project around a folder of DAGs, whose files use what lies beside it, such as include/."""

import ast
import re
import sys
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from headrace.airflow.load.dag_files import DAGS, PLUGINS, DagFiles
from headrace.airflow.load.dag_settings import read_settings
from headrace.bundles.selection import is_document, select_files
from headrace.databricks.job_files import has_own_jobs
from headrace.execution.importing import imported_names
from headrace_model.errors import DefinitionError

_USUAL_FOLDERS = (PLUGINS, "include")
_NATIVE = re.compile(rb"\bworkflow\(|^@(\w+\.)?workflow\b", re.MULTILINE)


class AirflowProject(NamedTuple):
    root: Path
    dags_folder: Path  # relative to the root

    @staticmethod
    def around(path: Path, loads_all_jobs: bool = False) -> "AirflowProject | None":
        """If the path is a DAGs folder or lies in one, and Airflow's files are all that it has.

        A native workflow's or a job's paths start from the folder that was given, so it stays the
        root if it has any.
        """
        if is_document(path) or not (folder := _dags_folder_at(path)) or _is_shared(folder.parent):
            return None
        with suppress(DefinitionError, OSError):  # loading the folder by itself reports it
            files = [file for file in select_files(folder) if file.suffix == ".py"]
            sources = ((folder / file).read_bytes() for file in files)
            is_native = any(b"headrace" in each and _NATIVE.search(each) for each in sources)
            if is_native or has_own_jobs(folder, loads_all_jobs):
                return None
            project = AirflowProject(folder.parent, Path(folder.name))
            files = [project.dags_folder / file for file in files]
            found = DagFiles(project.root, files, project.dags_folder)
            return project if found.folder_of or found.warnings else None
        return None

    def files(
        self, include: Sequence[str], needed: Collection[Path], imported: Iterable[str]
    ) -> list[Path]:
        """The code of the DAGs folder, and of those beside it that are usual or are used."""
        named = (*(each.lstrip("/") for each in include), *imported, str(self.dags_folder))
        wanted = {*_USUAL_FOLDERS, *(part for each in named for part in Path(each).parts[:1])}
        present = {each.name.removesuffix(".py"): each.name for each in self.root.iterdir()}
        read = set[Path]()
        while True:
            files = select_files(self.root, include, (), needed, within=wanted)
            new = {file for file in files if file.suffix == ".py"} - read
            read |= new
            # An import in a task's function is not made as the file is loaded.
            names = {name for file in new for name in _top_names(self.root / file)}
            if not (more := {present[name] for name in names & present.keys()} - wanted):
                return files
            wanted |= more


def _dags_folder_at(path: Path) -> Path | None:
    if path.name != DAGS and (path / DAGS).is_dir():
        return None
    for folder in (path, *path.parents) if path.is_dir() else path.parents:
        if (folder / ".git").exists():
            break
        with suppress(DefinitionError):
            if folder.name == DAGS or read_settings(folder.parent).dags_folder == str(folder):
                return folder
    return None


def _is_shared(folder: Path) -> bool:
    """Such a folder is no project's own, and all that is in it would count as the project's."""
    others = (Path.home(), tempfile.gettempdir(), sys.base_prefix)
    return any(Path(each).resolve().is_relative_to(folder) for each in others)


def _top_names(file: Path) -> set[str]:
    with suppress(SyntaxError, ValueError):
        return {name.partition(".")[0] for _, name in imported_names(ast.parse(file.read_bytes()))}
    return set()
