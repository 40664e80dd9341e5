"""What a package imports to add a kind of task or a trigger source."""

from headrace.authoring.add_task import add_sensor, add_task
from headrace.authoring.source_trigger import Source
from headrace.execution.call import Call, Completion
from headrace.execution.cleanup import unless_finished
from headrace.execution.commands import CommandFailed, run_command
from headrace.execution.polling import Found, Passed, Poll
from headrace_model.spec import Task

__all__ = [
    "Call",
    "CommandFailed",
    "Completion",
    "Found",
    "Passed",
    "Poll",
    "Source",
    "Task",
    "add_sensor",
    "add_task",
    "run_command",
    "unless_finished",
]
