"""What a package imports to add a kind of task or a trigger source."""

from headrace.authoring.adding import add_sensor, add_task
from headrace.authoring.source_trigger import Source
from headrace.kinds.call import Call, Completion
from headrace.kinds.process import CommandFailed, run_command
from headrace.kinds.stopping import unless_finished
from headrace.sources import Found, Passed, Poll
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
