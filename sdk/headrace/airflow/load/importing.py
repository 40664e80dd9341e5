"""Imports a DAG file, and notes where in the project each of its DAGs and tasks was made."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from airflow.sdk import DAG

from headrace.airflow import internals
from headrace.airflow.load.dag_files import DAGS, PLUGINS
from headrace.execution.importing import import_file
from headrace.execution.project_files import is_project_file


@dataclass
class Origins:
    root: Path
    _places: dict[int, tuple[Any, str, str]] = field(default_factory=dict)

    def note(self, made: Any) -> None:
        frames = list(self._own_frames())
        if frames and id(made) not in self._places:
            # A factory in another module may have made it, but this file's import called that.
            entry = next((each for each in frames if each.f_code.co_name == "<module>"), frames[-1])
            where = f"{self._relative(frames[0])}:{frames[0].f_lineno}"
            self._places[id(made)] = made, where, self._relative(entry)

    def where(self, made: Any) -> str | None:
        return self._places[id(made)][1] if id(made) in self._places else None

    def file_of(self, dag: Any) -> str | None:
        """The file to import again to have this DAG anew."""
        return self._places[id(dag)][2] if id(dag) in self._places else None

    def _own_frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not import_file.__code__:
            is_own = is_project_file(frame.f_code.co_filename, self.root)
            # An operator's own constructor is not where it was used.
            if is_own and frame.f_code.co_name != "__init__":
                yield frame
            frame = frame.f_back

    def _relative(self, frame: FrameType) -> str:
        return Path(frame.f_code.co_filename).relative_to(self.root).as_posix()


def import_dags(origins: Origins, file: Path, *, afresh: bool = False) -> list[Any]:
    """Those that the import makes, in a `with` or @dag or else as global names."""
    made: list[Any] = []

    def note(each: Any) -> None:
        origins.note(each)
        if isinstance(each, DAG):
            made.append(each)

    root = origins.root
    arrange(root)
    # In a project's dags folder, a file has the name that its neighbours know it by.
    base = root / DAGS if file.parts[0] == DAGS else root
    with internals.collecting(note) as registered:
        module = import_file(base, (root / file).relative_to(base), afresh=afresh)
    named = list(vars(module).values())
    wanted = {id(each) for each in (*registered, *named)}
    # One that another file made, by importing this one first, is found again by its name.
    known = [each for each in named if issubclass(type(each), DAG) and origins.file_of(each)]
    dags = {id(dag): dag for dag in (*made, *known) if id(dag) in wanted}
    for dag in dags.values():
        dag.relative_fileloc = origins.file_of(dag) or file.as_posix()
        dag.fileloc = str(origins.root / dag.relative_fileloc)
    return list(dags.values())


def arrange(root: Path) -> None:
    """The folders that Airflow would import from."""
    for folder in (root, root / DAGS, root / PLUGINS):
        if str(folder) not in sys.path and folder.is_dir():
            sys.path.insert(len(sys.path) if folder == root / PLUGINS else 0, str(folder))
    internals.use_plugins(root / PLUGINS)
