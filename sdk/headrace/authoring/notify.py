"""The `notify` option."""

from typing import Any

from headrace_model.spec import Notify


def workflow_notify(value: Any) -> Notify:
    return dict(value)


def task_notify(value: Any) -> Notify:
    return dict(value)
