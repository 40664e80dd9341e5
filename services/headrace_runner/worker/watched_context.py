"""The context of a cached task, which notes all that the task reads through it."""

import os
from datetime import date
from typing import Any

import msgspec

from headrace.execution.call import Call
from headrace_events.messages.task_queries import Read
from headrace_model.errors import UsageError
from headrace_runner.worker import fingerprints

# These follow from the code, or give the task nothing to compute a result from.
_NOT_READS = frozenset({"workflow", "clocks", "code_dir", "work_dir", "report"})


def current_digest(read: Read, call: Call) -> str:
    """Of what the read would give now."""
    try:
        return fingerprints.of_data(msgspec.to_builtins(_data_of(read, call)), call.host)
    except UsageError:  # which the task may catch
        return "missing"


def _data_of(read: Read, call: Call) -> Any:
    context, host = call.context, call.host
    match read:
        case ("get", task, key):
            return host.value_of(task, key)
        case ("variable", name):
            return [value for each, value in host.variables().items() if each == name.lower()]
        case ("secret", name):
            return fingerprints.of_secret(context.secret(name), f"{context.workflow}/{name}")
        case ("params",):
            return context.stored_params
        case ("previous",):
            return host.load(call.work.previous)
        case ("files",):
            return [list(map(str, context.files)), fingerprints.of_arrivals(context.events)]
    return getattr(context, read[0])


class WatchedContext:
    def __init__(self, call: Call) -> None:
        self.reads: dict[Read, str] = {}  # with the digest of what each first gave
        self.versions: dict[str, str] = {}  # of the files that it was given, or has set
        self._call = call
        self._context = call.context
        self._process = os.getpid()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._context, name)
        if name in _NOT_READS or name.startswith("_") or (name,) in self.reads:
            return value
        self._note(name)
        return self.with_files_noted(value)

    def get(self, task: str, key: str, type: Any = None) -> Any:
        self._note("get", task, key)
        return self.with_files_noted(self._context.get(task, key, type))

    def variable(self, name: str, *default: Any, **named: Any) -> Any:
        self._note("variable", name)
        return self.with_files_noted(self._context.variable(name, *default, **named))

    def secret(self, name: str) -> str:
        self._note("secret", name)
        return self._context.secret(name)

    def set(self, key: str, value: Any) -> None:
        self._context.set(key, value)
        self.with_files_noted(value)

    def emit(self, asset: object, data: Any = None, partition: str | date | None = None) -> None:
        self._context.emit(asset, data, partition)
        if partition is None and self._context.updates[-1].partition:  # the run's dates chose it
            self._note("partition")
            self._note("logical_time")

    def with_files_noted(self, value: Any) -> Any:
        for name, version in fingerprints.of_files(value, self._context.code_dir).items():
            self.versions.setdefault(name, version)
        return value

    def _note(self, *read: str) -> None:
        if os.getpid() != self._process:
            raise UsageError(
                f"context().{read[0]} was read in a process that a task with `cache` started, so "
                "the cache would miss a change to it. Read it in the task, and pass it on."
            )
        if read not in self.reads:
            self.reads[read] = current_digest(read, self._call)
