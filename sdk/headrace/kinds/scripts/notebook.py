"""Runs a notebook's cells in order, and keeps the executed copy."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from string import Template
from types import ModuleType
from typing import Any

from headrace.extending import (
    SHIPS,
    Call,
    CommandFailed,
    Completion,
    StrPath,
    add_task,
    checks,
    complete_with_command,
    project_root,
    without_none,
)
from headrace.kinds.scripts import notebook_cells, notebook_runs, spark
from headrace.kinds.scripts.databricks_sql import SqlCells
from headrace.kinds.scripts.dbutils import OF_CALLED_NOTEBOOK, DBUtils
from headrace.kinds.scripts.definition import ISOLATED, files_named
from headrace.kinds.scripts.executed_notebook import ExecutedNotebook, output_path
from headrace.kinds.scripts.git_source import code_root
from headrace.kinds.scripts.notebook_cells import Cell
from headrace.kinds.scripts.notebook_interpreter import Interpreter
from headrace.kinds.scripts.runtime import Runtime, patched, script_runtime
from headrace_model.errors import BadValue, DefinitionError

_PIP_LINE = re.compile(r"^\s*%(pip|restart_python)\b((?:.*\\\n)*.*)", re.MULTILINE)


def notebook(
    path: StrPath,
    params: Mapping[str, Any] | None = None,
    *,
    output: Any = None,
    connection: str | None = None,
    **options: Any,
) -> Any:
    """Run a Jupyter notebook or a Databricks source notebook, and keep the executed copy at
    `output`. Its `%sql` cells run on `connection`, or else in Spark."""
    checks.option("connection", connection, checks.optional(checks.secret_name))
    (file,) = files_named("notebook", path, is_pattern=False)
    root = project_root("notebook")
    try:
        others = [called for _, _, called in notebook_cells.notebooks_run_by(root / file, root)]
    except DefinitionError as error:  # so that it has this call's place too
        raise DefinitionError(str(error)) from None
    ships = [file, *(files_named("notebook", each, is_pattern=False)[0] for each in others)]
    config = {"path": file, "connection": connection, SHIPS: ships}
    inputs = without_none(params=params or {}, output=output)
    return add_task("notebook", inputs, config, **options | ISOLATED)


def execute(call: Call) -> Completion:
    root, path = code_root(call), call.task.config["path"]
    if not (file := notebook_cells.find_notebook(root / path)):
        raise BadValue(f"There is no notebook {path}.")
    notebook = notebook_cells.read_notebook(file, root)
    with _tracking_secrets(call) as secrets:
        executed = ExecutedNotebook(notebook, output_path(call), secrets)
        print(f"The executed notebook is kept at {executed.file}")
        try:
            with script_runtime(call, [str(file)], root, file) as runtime:
                allow_notebook_runs(call, root, runtime, file)
                _Session(call, root, runtime, file, executed.show).run_all(notebook.cells, executed)
        finally:
            executed.save()
    return Completion(runtime.result)


def allow_notebook_runs(call: Call, root: Path, runtime: Runtime, caller: Path) -> None:
    """A notebook that is run in this way has its own variables, widgets and temporary views."""

    def run(written: str, seconds: float, parameters: dict[str, str]) -> str | None:
        config = call.task.config
        file = notebook_runs.locate(written, caller, root, config.get("shipped_paths", {}))
        dbutils = DBUtils(call.context, config, parameters, file)
        session = cache(lambda: spark.session().newSession())
        names = runtime.names | {"dbutils": dbutils, "spark": spark.LazyProxy(session)}
        own = replace(runtime, dbutils=dbutils, names=names)

        def run_cells() -> None:
            OF_CALLED_NOTEBOOK.set(dbutils)
            allow_notebook_runs(call, root, own, file)
            cells = notebook_cells.read_notebook(file, root).cells
            _Session(call, root, own, file, None, session).run_unrecorded(cells)

        return notebook_runs.run_within(seconds, written, run_cells)

    runtime.dbutils.notebook.runner = run


@contextmanager
def _tracking_secrets(call: Call) -> Iterator[set[str]]:
    """The secrets that the task reads. The runner masks only the log, so we mask the copy."""
    secrets, ask = set[str](), call.host.secret

    def ask_and_note(name: str) -> str:
        secrets.add(secret := ask(name))
        return secret

    with patched(vars(call.host), {"secret": ask_and_note}):
        yield secrets


class _Session:
    def __init__(
        self,
        call: Call,
        root: Path,
        runtime: Runtime,
        file: Path,
        show: Callable[..., None] | None,
        spark_session: Callable[[], Any] = spark.session,
    ) -> None:
        self._call = call
        self._root = root
        self._is_in_job = call.task.config.get("is_of_a_job")
        self._packages = runtime.packages
        self._widgets = runtime.dbutils.widgets
        self._main = ModuleType("__main__")
        vars(self._main).update(runtime.names)
        self._python = Interpreter(vars(self._main), show, self._pip)
        self._sql = SqlCells(
            call.task.config.get("connection"), runtime.runner_folder, spark_session
        )
        self._running = [file]

    def run_unrecorded(self, cells: list[Cell]) -> None:
        with closing(self._python), closing(self._sql):
            for cell in cells:
                self._run(cell)

    def run_all(self, all_cells: list[Cell], executed: ExecutedNotebook) -> None:
        with (
            patched(sys.modules, {"__main__": self._main}),
            closing(self._python),
            closing(self._sql),
        ):
            for index, cell in enumerate(all_cells):
                if cell.language != "text":
                    with executed.recording(index):
                        self._run(cell)
                if self._takes_variables(cell):
                    vars(self._main).update(self._call.input("params", {}))

    def _takes_variables(self, cell: Cell) -> bool:
        """As with papermill, parameters replace what the cell tagged `parameters` has set."""
        tags = cell.stored.get("metadata", {}).get("tags", ())
        return "parameters" in tags and not self._is_in_job

    def _run(self, cell: Cell) -> None:
        file = self._running[-1]
        match cell.language:
            case "python" | "ipython":
                self._run_python(cell, file)
            case "pip":
                for magic, arguments in _PIP_LINE.findall(cell.code):
                    if magic == "pip":
                        self._pip(arguments.replace("\\\n", " "))
                rest = _PIP_LINE.sub(lambda line: "\n" * line[0].count("\n"), cell.code)
                self._run_python(cell._replace(language="python", code=rest), file)
            case "sql":
                result = self._sql.run(cell.code, self._widgets.getAll(), cell.where)
                vars(self._main)["_sqldf"] = result
            case "sh":
                self._shell(cell)
            case "run":
                self._run_other(cell)

    def _run_python(self, cell: Cell, file: Path) -> None:
        try:
            self._python.run(cell, file)
        except SystemExit as ending:
            if not self._is_in_job or ending.code not in (None, 0):
                raise
            raise CommandFailed(
                "sys.exit() fails a job's notebook, as on Databricks. To end it well, call "
                f"dbutils.notebook.exit(value). (at {cell.where})"
            ) from None

    def _shell(self, cell: Cell) -> None:
        """As on Databricks, a failure counts only after `%sh -e`."""
        strict = re.match(r"-e\b", cell.code)
        command = ["bash", "-ec" if strict else "-c", cell.code[2:] if strict else cell.code]
        try:
            complete_with_command(command, self._call.context)
        except CommandFailed as error:
            if strict:
                raise CommandFailed(f"{error} (at {cell.where})", error.status) from None
            print(f"{error} The notebook goes on, as the cell does not start with %sh -e.")

    def _run_other(self, cell: Cell) -> None:
        written, values = notebook_cells.run_arguments(cell)
        caller, located = self._running[-1], self._call.task.config.get("runs", {})
        known = located.get(os.path.relpath(caller, self._root), {}).get(written)
        called = self._root / known if known else notebook_cells.resolve_beside(written, caller)
        if called in self._running:
            raise BadValue(f"{cell.where}: %run {written} would run itself without end.")
        self._running.append(called)
        with patched(self._widgets.given, values):
            for each in notebook_cells.read_notebook(called, self._root).cells:
                self._run(each)
        self._running.pop()

    def _pip(self, line: str) -> None:
        texts = {k: v for k, v in vars(self._main).items() if isinstance(v, str)}
        words = [Template(word).safe_substitute(texts) for word in shlex.split(line, comments=True)]
        if "install" not in words[:2]:
            raise BadValue(f"%pip {line.strip()} cannot run here: only %pip install can.")
        words.remove("install")
        self._packages.install(words, None if self._is_in_job else self._running[-1].parent)
