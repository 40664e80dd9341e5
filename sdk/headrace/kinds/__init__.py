"""Kinds of task. Each is a module with an `execute`, imported only by the worker that needs it."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, cast

from headrace_model.errors import UsageError

if TYPE_CHECKING:
    from headrace.kinds.call import Call, Completion

_KINDS = ("condition", "empty", "python", "shell")


def executor_of(kind: str) -> "Callable[[Call], Completion]":
    if kind not in _KINDS:
        raise UsageError(f"This runner does not know tasks of the kind {kind!r}. Upgrade it.")
    return cast("Callable[[Call], Completion]", import_module(f"headrace.kinds.{kind}").execute)
