"""Kinds of task. Each is a module, imported only by a process that needs it, with:

    execute(call: Call) -> Completion        on a runner
    validate(task: Task, root: Path) -> None   optional; at load time, raises DefinitionError

A built-in kind is the module of that name in this package. Any other is an entry point in the
group `headrace.kinds`.
"""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from headrace.plugins import load_plugin
from headrace_model.spec import Task, Workflow

if TYPE_CHECKING:
    from headrace.execution.call import Call, Completion

# In a task's config: the files and folders, relative to the project, that it needs in the bundle.
SHIPS = "ships"


def executor_of(kind: str) -> "Callable[[Call], Completion]":
    return cast("Callable[[Call], Completion]", _find(kind).execute)


def validate_task(task: Task, root: Path) -> None:
    """Ask the task's kind whether it can work. `root` is the project's folder."""
    if validate := getattr(_find(task.kind), "validate", None):
        validate(task, root)


def shipped_by(workflows: Iterable[Workflow]) -> dict[str, str | None]:
    """Each path that a task needs in the bundle, with the place of that task."""
    return {
        path: node.where
        for workflow in workflows
        for node in workflow.root.all_nodes()
        if isinstance(node.body, Task)
        for path in node.body.config.get(SHIPS, ())
    }


@cache
def _find(kind: str) -> Any:
    name = f"{__name__}.{kind}"
    if kind.isidentifier() and find_spec(name) and hasattr(import_module(name), "execute"):
        return import_module(name)
    return load_plugin("headrace.kinds", "kind of task", kind, needs="execute")
