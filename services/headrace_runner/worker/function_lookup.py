"""Finds a node's function again, by loading the bundle's file and building its workflow."""

import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from headrace.airflow.home import isolate_on_import
from headrace.authoring.function_matching import CodeDiffers, FunctionIndex
from headrace.authoring.workflows import DEFINED_WORKFLOWS, WorkflowFunction
from headrace.execution.call import Code
from headrace.execution.importing import add_to_path, import_file
from headrace.execution.process_state import module_variables
from headrace.execution.process_state.baseline import BASELINE
from headrace.execution.project_files import project_modules
from headrace_model.spec import Task


class NeedsUnusedWorker(Exception):
    """The code did not load, and what this worker has loaded or run before may be the cause."""


@dataclass
class _File:
    modules: dict[str, ModuleType]  # the project's, which other files may share
    workflows: dict[str, WorkflowFunction]
    functions: dict[tuple[str, str | None], FunctionIndex] = field(default_factory=dict)
    variables: list[object] = field(default_factory=list)  # a summary of those that it loaded


def find_once(code_dir: Path, workflow: str, node: str, task: Task) -> Code:
    """For a worker that runs one attempt, and so need not record what loading changes."""
    functions = _build(_import(code_dir, task.config["file"]).get(workflow), code_dir, task)
    BASELINE.threads.update(threading.enumerate())
    return functions.find(node, task.config)


def _import(code_dir: Path, file: str) -> dict[str, WorkflowFunction]:
    isolate_on_import()
    import_file(code_dir, Path(file))
    return {each.name: each for each in DEFINED_WORKFLOWS}


def _build(workflow: WorkflowFunction | None, code_dir: Path, task: Task) -> FunctionIndex:
    code = workflow.build(str(code_dir), task.config["file"]).code if workflow else {}
    return FunctionIndex(code, str(code_dir), task.config.get("root"))


class FunctionLookup:
    """One worker only ever loads one bundle.

    Files share the project's modules until loading one changes the process's state. The next file
    imports them again, so that it has that change only if it imports the module that makes it.
    """

    def __init__(self) -> None:
        self._files: dict[str, _File] = {}
        self._shared: dict[str, ModuleType] = {}  # those that the next file will find imported
        self._in_use = self._shared
        self._latest: tuple[_File, Path] | None = None

    def is_as_loaded(self) -> bool:
        """Whether no task has changed a variable of the project's modules.

        Such a variable may record that a set-up was done, which must then not be undone.
        """
        if self._latest is None:
            return True
        file, code_dir = self._latest
        return file.variables == module_variables.summarise(code_dir)

    def find(self, code_dir: Path, workflow: str, node: str, task: Task) -> Code:
        if not self._files:
            add_to_path(code_dir)
            BASELINE.take()  # or that would count as a change that this one file makes
            return self._find(code_dir, workflow, node, task)
        try:
            with suppress(CodeDiffers):
                return self._find(code_dir, workflow, node, task)
            # An earlier task may have changed a module's variable that the workflow is built from.
            self._shared = {}
            del self._files[task.config["file"]]
            return self._find(code_dir, workflow, node, task)
        except Exception as error:  # a module that registers a metric cannot be imported twice
            raise NeedsUnusedWorker from error

    def _find(self, code_dir: Path, workflow: str, node: str, task: Task) -> Code:
        name, deployed_root = task.config["file"], task.config.get("root")
        if (file := self._files.get(name)) is None:
            self._use(self._shared, code_dir)
            with BASELINE.loading(name):
                workflows = _import(code_dir, name)
            file = self._files[name] = _File(self._shared, workflows)
            if BASELINE.is_changed_by(name):
                self._shared = {}
        else:
            self._use(file.modules, code_dir)
            BASELINE.apply(name)
        body = f"{name}:{workflow}"
        if (functions := file.functions.get((workflow, deployed_root))) is None:
            if any(BASELINE.is_changed_by(f"{name}:{other}") for other, _ in file.functions):
                raise CodeDiffers("Another body may have imported a module that this one needs.")
            with BASELINE.loading(body):
                functions = _build(file.workflows.get(workflow), code_dir, task)
            file.functions[workflow, deployed_root] = functions
            file.variables = file.variables or module_variables.summarise(code_dir)
        else:
            BASELINE.apply(body)
        self._latest = file, code_dir
        return functions.find(node, task.config)

    def _use(self, modules: dict[str, ModuleType], code_dir: Path) -> None:
        if modules is not self._in_use:
            self._in_use.update({name: sys.modules.pop(name) for name in project_modules(code_dir)})
            sys.modules.update(modules)
            self._in_use = modules
