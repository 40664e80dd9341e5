"""Which stalls of a shared worker are blamed on a task."""

import sys

from headrace_runner.worker.tracebacks import stack_of_task


def frames_of(*modules):
    """The stack, innermost first, of a call through one function of each of these modules."""
    frames = []

    def call(module, *others):
        scope = {"__name__": module, "sys": sys, "frames": frames}
        source = "def step(then): frames.insert(0, sys._getframe()); then()"
        exec(compile(source, f"{module}.py", "exec"), scope)
        scope["step"](lambda: others and call(*others))

    call(*modules)
    return frames


def test_a_stall_with_none_of_the_tasks_code_running_is_not_blamed_on_it():
    assert stack_of_task(frames_of("headrace_runner.worker.shared_attempt")) == ""
    assert stack_of_task(frames_of("headrace_runner.worker.channel", "socket")) == ""


def test_a_task_that_blocks_inside_a_call_to_headrace_is_shown_its_own_line():
    stack = stack_of_task(frames_of("headrace.kinds.python", "flows", "headrace.execution.context"))
    assert 'File "flows.py"' in stack
    assert "headrace" not in stack
