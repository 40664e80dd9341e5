"""What a kind of task or a trigger source is built on, in a plug-in and in Headrace alike."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headrace.authoring import checks
from headrace.authoring.add_task import (
    StrPath,
    Using,
    add_condition,
    add_sensor,
    add_task,
    project_root,
    task_defaults,
    template,
    templated,
    without_none,
)
from headrace.authoring.triggers import Source
from headrace.execution.call import Call, Completion
from headrace.execution.cleanup import unless_finished
from headrace.execution.context import Context, Fail, Retry, Skip, context
from headrace.execution.kind_registry import SHIPS
from headrace.execution.polling import Found, Passed, Poll, Postponed
from headrace_model.spec import Task

if TYPE_CHECKING:
    from headrace.execution.commands import (
        CommandFailed,
        attempt_variables,
        complete_with_command,
        run_command,
    )
else:

    def __getattr__(name: str) -> Any:
        # Commands bring subprocess along, which a worker for Python tasks does not need.
        if name in __all__:
            return getattr(import_module("headrace.execution.commands"), name)
        raise AttributeError(f"module 'headrace.extending' has no attribute {name!r}")


__all__ = [
    "SHIPS",
    "Call",
    "CommandFailed",
    "Completion",
    "Context",
    "Fail",
    "Found",
    "Passed",
    "Poll",
    "Postponed",
    "Retry",
    "Skip",
    "Source",
    "StrPath",
    "Task",
    "Using",
    "add_condition",
    "add_sensor",
    "add_task",
    "attempt_variables",
    "checks",
    "complete_with_command",
    "context",
    "project_root",
    "run_command",
    "task_defaults",
    "template",
    "templated",
    "unless_finished",
    "without_none",
]
