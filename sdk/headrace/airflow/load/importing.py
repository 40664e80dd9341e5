"""Imports a DAG file, and notes where in the project each of its DAGs and tasks was made."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from airflow.sdk import DAG

from headrace.airflow import home, internals
from headrace.airflow.load import dag_factory
from headrace.airflow.load.dag_files import PLUGINS
from headrace.execution.importing import import_file
from headrace.execution.project_files import is_project_file

_on_path: list[str] = []  # what `set_up_imports` last put there


class SourceLocations:
    """The file and line at which each DAG and task was made."""

    def __init__(self, root: Path, dags_folder: str = "") -> None:
        self.root = root
        self.dags_folder = dags_folder  # relative to the root
        self._where: dict[int, str] = {}
        self._files: dict[int, str] = {}
        self._recorded: list[Any] = []  # so that their ids are not reused

    def record(self, made: Any) -> None:
        if (frames := list(self._project_frames())) and id(made) not in self._where:
            # A factory in another module may have made it, but this file's import called that.
            entry = next((each for each in frames if each.f_code.co_name == "<module>"), frames[-1])
            self._where[id(made)] = f"{self._relative(frames[0])}:{frames[0].f_lineno}"
            self._files[id(made)] = self._relative(entry)
            self._recorded.append(made)

    def where(self, made: Any) -> str | None:
        return self._where.get(id(made))

    def file_of(self, dag: Any) -> str | None:
        """The file to import again to rebuild this DAG."""
        return self._files.get(id(dag))

    def file_being_imported(self) -> Path | None:
        """The innermost of the project's."""
        frames = (each for each in self._project_frames() if each.f_code.co_name == "<module>")
        return next((Path(self._relative(frame)) for frame in frames), None)

    def folder_with(self, name: str) -> Path:
        """The DAGs folder or the one above it, if it has this file, or else the root."""
        folders = (self.root / self.dags_folder, _top_of(self.root, self.dags_folder))
        return next((each for each in folders if (each / name).is_file()), self.root)

    def _project_frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not import_file.__code__:
            is_own = is_project_file(frame.f_code.co_filename, self.root)
            # An operator's own constructor is not where it was used.
            if is_own and frame.f_code.co_name != "__init__":
                yield frame
            frame = frame.f_back

    def _relative(self, frame: FrameType) -> str:
        return Path(frame.f_code.co_filename).relative_to(self.root).as_posix()


def import_dags(locations: SourceLocations, file: Path, *, afresh: bool = False) -> list[Any]:
    """The DAGs that the import makes, in a `with` or @dag or else as global names."""
    made: list[Any] = []

    def record(each: Any) -> None:
        locations.record(each)
        if isinstance(each, DAG):
            made.append(each)

    root = locations.root
    # A file in dags/ is named from there, as the files beside it import it by that name.
    base = root / locations.dags_folder
    set_up_imports(root, locations.dags_folder)
    with internals.collecting_dags(record) as registered:
        module = import_file(base, (root / file).relative_to(base), afresh=afresh)
    named = list(vars(module).values())
    wanted = {id(each) for each in (*registered, *named)}
    # If another file imported this one first, its DAGs exist already, as global names.
    known = [each for each in named if issubclass(type(each), DAG) and locations.file_of(each)]
    dags = {id(dag): dag for dag in (*made, *known) if id(dag) in wanted}
    for dag in dags.values():
        dag.relative_fileloc = locations.file_of(dag) or file.as_posix()
        dag.fileloc = str(locations.root / dag.relative_fileloc)
    return list(dags.values())


def set_up_imports(root: Path, dags_folder: str = "") -> None:
    """Puts the folders that Airflow would import from on the path, and loads plug-ins."""
    top = _top_of(root, dags_folder)
    first, last = [root / dags_folder, top, root], [top / "config", top / PLUGINS]
    wanted = [str(each) for each in dict.fromkeys((*first, *last)) if each.is_dir()]
    for stale in set(_on_path).difference(wanted).intersection(sys.path):
        sys.path.remove(stale)
        _on_path.remove(stale)
    for folder in reversed(wanted):
        if folder not in sys.path:
            sys.path.insert(len(sys.path) if Path(folder) in last else 0, folder)
            _on_path.append(folder)
    internals.use_plugins(top / PLUGINS)


@contextmanager
def using_project_folders(root: Path, dags_folder: str) -> Iterator[None]:
    """Files and libraries find the project's data by Airflow's settings, wherever it now lies."""
    values = {"AIRFLOW__CORE__DAGS_FOLDER": str(root / dags_folder)}
    if not home.given_home():
        # An Airflow that a task starts must not write its configuration into the project.
        usual = os.path.join(home.cache_folder(), "airflow.cfg")
        values["AIRFLOW_CONFIG"] = os.environ.get("AIRFLOW_CONFIG", usual)
        values["AIRFLOW_HOME"] = str(_top_of(root, dags_folder))
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    internals.use_dags_folder(root / dags_folder)
    dag_factory.use_dags_folder(root / dags_folder)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


def _top_of(root: Path, dags_folder: str) -> Path:
    """The folder that holds dags/, plugins/ and include/."""
    return root / Path(dags_folder).parent
