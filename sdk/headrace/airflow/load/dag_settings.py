"""Airflow's settings for finding DAG files, read with no Airflow."""

import configparser
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from headrace.airflow.home import given_home
from headrace_model.errors import DefinitionError

_FILE = "airflow.cfg"
_USUAL_TEST = "airflow.utils.file.might_contain_dag_via_default_heuristic"


class DagSettings(NamedTuple):
    """Each has the name that it has under [core]. It is empty where it is not set."""

    dags_folder: str
    dag_discovery_safe_mode: str
    might_contain_dag_callable: str
    dag_ignore_file_syntax: str

    @property
    def is_in_safe_mode(self) -> bool:
        return self.dag_discovery_safe_mode.lower() not in ("f", "false", "0")

    @property
    def own_test(self) -> str | None:
        """The name of the user's function that says whether a file may hold a DAG."""
        name = self.might_contain_dag_callable
        return name if self.is_in_safe_mode and name not in ("", _USUAL_TEST) else None

    def folder_in(self, root: Path) -> Path | None:
        """`dags_folder` is often a container's path, so the longest end of it that is here."""
        if not self.dags_folder:
            return None
        exact = Path(os.path.expandvars(self.dags_folder)).expanduser()
        if exact.is_absolute() and root.is_relative_to(exact.resolve()):
            return Path() if exact.resolve() == root else None
        parts = [part for part in PurePosixPath(exact).parts if part not in ("/", os.pardir)]
        ends = (Path(*parts[start:]) for start in range(len(parts)))
        return next((end for end in ends if (root / end).is_dir()), None)


def read_settings(root: Path) -> DagSettings:
    """From the environment, then Airflow's own file, then one that the project keeps."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for file in _files(root):
        try:
            parser.read(file, "utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):  # its text may quote a password
            raise DefinitionError(
                f"{file} is not an INI file in UTF-8, as Airflow needs."
            ) from None
    values = (
        os.environ.get(f"AIRFLOW__CORE__{name.upper()}") or parser.get("core", name, fallback="")
        for name in DagSettings.__annotations__
    )
    return DagSettings(*(value.strip() for value in values))


def _files(root: Path) -> Iterator[Path]:
    yield from (root / "config" / _FILE, root / _FILE)
    if named := os.environ.get("AIRFLOW_CONFIG"):
        yield Path(named).expanduser()
    elif home := given_home():
        yield Path(home, _FILE).expanduser()
