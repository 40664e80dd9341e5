"""A task's `libraries`, and the dependencies of its environment."""

import re
from typing import Any

from headrace.databricks.job.paths import Paths
from headrace.databricks.parsing.fields import Field
from headrace.environments.requirements import CONSTRAINTS, REQUIREMENTS, read_requirement_files
from headrace.kinds.scripts.definition import require_one_version_of_each
from headrace_model.errors import DefinitionError, UsageError

_FILES = {"whl": "wheels", "jar": "jars"}
_NAMES_A_FILE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]+(.+)")
_NOT_INSTALLED = (
    "Only scripts, wheels and notebooks install packages. Put those that other tasks need in the "
    "`requirements` setting: {}."
)


class Libraries:
    """`config` is what they add to the task's config."""

    def __init__(self, paths: Paths, *, runs_python: bool) -> None:
        self.config: dict[str, Any] = {}
        self._paths = paths
        self._runs_python = runs_python
        self._lines: list[str] = []

    def read(self, libraries: Field, dependencies: list[Field]) -> None:
        for library in libraries.items():
            for key, kind in _FILES.items():
                if library[key]:
                    self.add_files(kind, library[key])
            if index := library["pypi"]["repo"]:
                self._require(index, f"--extra-index-url {index.required()}")
            if library["pypi"]:
                self._require(library["pypi"]["package"], library["pypi"]["package"].required())
            if file := library["requirements"]:
                self._require(file, f"-r {file.required()}")
        for dependency in dependencies:
            text = dependency.text().strip()
            kind = _FILES.get(text.rpartition(".")[2], "")
            if kind and "://" not in text:
                self.add_files(kind, dependency)
            elif text:
                self._require(dependency, text)
        if files := read_requirement_files(self._paths.root, self._lines):
            self.config["requirements"] = files[REQUIREMENTS].decode()
            self.config["constraints"] = files[CONSTRAINTS].decode()

    def add_files(self, kind: str, library: Field) -> None:
        known = self.config.setdefault(kind, [])
        with library.reporting():
            known += self._paths.matches(library)
            if kind == "wheels":
                require_one_version_of_each(known)

    def _require(self, given: Field, line: str) -> None:
        """`line` is as a requirements file would have it."""
        if not self._runs_python:
            given.warn(_NOT_INSTALLED, re.sub(r"\w+://\S*", "a URL", line))
            return
        with given.reporting():
            if option := _NAMES_A_FILE.fullmatch(line):
                line = f"{option[1]} {self._paths.requirements_file(option[2], given)}"
            self._check(line)
            self._lines.append(line)

    def _check(self, line: str) -> None:
        try:
            files = read_requirement_files(self._paths.root, [line])
        except DefinitionError as error:
            is_of_a_file = not str(error.where).startswith("requirements, entry")
            raise UsageError(str(error) if is_of_a_file else error.message) from None
        for name in files.keys() - {REQUIREMENTS, CONSTRAINTS}:
            raise UsageError(f"Name {name.partition('/')[2]} in `libraries`, as a `whl`.")
