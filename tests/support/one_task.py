"""Runs one node through the real planner and kinds, in the test's process."""

import os
import time

import pytest

from headrace import UsageError, testing, workflow


def run_of(add, **options):
    @workflow
    def flow() -> None:
        add()

    return testing.run(flow, at="2026-03-01", code_dir=os.getcwd(), **options)


def outcome(add, **options):
    (task,) = run_of(add, **options).tasks.values()
    return task


def result(add, **options):
    task = outcome(add, **options)
    assert task.state == "success", task.error
    return task.result


def error(add, **options):
    task = outcome(add, **options)
    assert task.state == "failed", task.result
    return task.error


def mistake(add):
    """What loading says, before anything runs."""

    @workflow
    def flow() -> None:
        add()

    with pytest.raises(UsageError) as raised:
        flow.build(os.getcwd(), "flows.py")
    return str(raised.value)


def until(holds):
    """For what gives no event to wait on. The test's own time limit ends a vain wait."""
    while not (answer := holds()):
        time.sleep(0.02)
    return answer
