"""The request to the loading subprocess, and its report."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from msgspec import Struct

from headrace.airflow.v2.detection import Dialect
from headrace_model.assets import Declaration
from headrace_model.spec import Workflow


class Request(Struct, frozen=True):
    name: str  # of the file or folder to load
    root: str
    files: tuple[str, ...]
    is_one_file: bool  # it was named, so it is loaded whatever it imports
    watched: tuple[str, ...]
    dags_folder: str | None = None  # if the path that was given is in one, below the root
    report_file: str = ""
    variables: dict[str, Any] = {}  # for DAG files, which may read them as they are imported
    airflow_version: int | None = None
    clock_shift: timedelta | None = None


class ChangingValue(Struct, frozen=True):
    """A call that reads the clock, or draws a random value, as a file is loaded."""

    where: str
    call: str
    is_random: bool


class Report(Struct):
    workflows: list[Workflow] = []
    errors: list[str] = []
    broken: dict[str, list[str]] = {}  # those of the errors that concern only some files, by file
    warnings: list[str] = []
    native: list[str] = []  # the workflows that are not Airflow's
    dialects: dict[str, Dialect] = {}  # of the DAG files
    declarations: list[tuple[Declaration, str | None]] = []  # each with its file and line
    changing_values: list[ChangingValue] = []
    files_read: list[str] = []  # the project's data files
    imported: list[str] = []  # the files of the project's modules
    loading: str | None = None  # the file being imported, in case that kills the process

    def add_error(self, error: str, files: Iterable[str]) -> None:
        """`files` are those whose workflows it spoils. With none, it is the whole project's."""
        if error not in self.errors:  # a broken module is met again through each importer
            self.errors.append(error)
        for file in files:
            self.broken[file] = [*dict.fromkeys([*self.broken.get(file, ()), error])]
