"""@task, @branch and @sensor: Python functions as nodes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, overload

from msgspec.structs import replace

from headrace.authoring.add_task import DEFAULT_POLL
from headrace.authoring.branch_edges import BRANCH
from headrace.authoring.builder import Builder
from headrace.authoring.checks import positive_duration
from headrace.authoring.node_function import (
    OUTER_OPTIONS,
    Arguments,
    CallArguments,
    NodeFunction,
    node_of,
    python_task,
)
from headrace.authoring.placeholders import NodeHandle, to_binding
from headrace.authoring.task_options import TASK_OPTIONS, check_sharing
from headrace.execution.call import Code
from headrace_model.bindings import Binding, Output
from headrace_model.errors import DefinitionError
from headrace_model.spec import Node


class TaskFunction(NodeFunction[Arguments]):
    known_options = TASK_OPTIONS
    role = "task"

    def __init__(self, fn: Callable[Arguments, Any], options: Mapping[str, Any]) -> None:
        super().__init__(fn, options)
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise DefinitionError(f"{self._name} yields, but a task must return its result.")
        check_sharing(self._name, self._options, fn)

    def _add(self, builder: Builder, name: str, given: CallArguments) -> NodeHandle:
        builder.add(self._node(builder, name, self._with_defaults(builder), given))
        return NodeHandle(name)

    def _add_inside(self, builder: Builder, name: str, given: CallArguments) -> Binding:
        options = {k: v for k, v in self._with_defaults(builder).items() if k not in OUTER_OPTIONS}
        builder.add(replace(self._node(builder, f"{name}[]", options, given), shown_as=name))
        return Output(f"{name}[]")

    def _node(
        self, builder: Builder, id: str, options: Mapping[str, Any], given: CallArguments
    ) -> Node:
        check_sharing(self._name, options, self.function)
        args, kwargs = given
        polls = self.role == "sensor"
        config = {"every": options.get("every", DEFAULT_POLL).total_seconds()} if polls else {}
        body = python_task(
            builder,
            id,
            Code(self.function, options.get("retry_on")),
            self.role,
            [to_binding(arg, f"Argument {n + 1} of {self._name}") for n, arg in enumerate(args)],
            {key: to_binding(arg, f"{key!r} of {self._name}") for key, arg in kwargs.items()},
            **config,
        )
        return node_of(builder, id, body, options, waits=polls)


class BranchFunction(TaskFunction[Arguments]):
    role = BRANCH

    def _add_inside(self, builder: Builder, name: str, given: CallArguments) -> Binding:
        raise DefinitionError(
            "A branch cannot be mapped or repeated alone. Put it in a @group with its arms."
        )


class SensorFunction(TaskFunction[Arguments]):
    known_options = {**TASK_OPTIONS, "every": positive_duration}
    role = "sensor"

    def _with_defaults(self, builder: Builder) -> dict[str, Any]:
        # A default timeout is meant for work, and would cut every wait short.
        return builder.defaults | {"timeout": None} | self._options


class Decorator:
    """Usable bare or with options: `@task`, `@task(retries=3)`."""

    def __init__(self, kind: type[NodeFunction[Any]], doc: str) -> None:
        self._kind = kind
        self.__doc__ = doc

    @overload
    def __call__(
        self, fn: Callable[Arguments, Any], /, **options: Any
    ) -> NodeFunction[Arguments]: ...
    @overload
    def __call__(
        self, /, **options: Any
    ) -> Callable[[Callable[Arguments, Any]], NodeFunction[Arguments]]: ...
    def __call__(self, fn: Any = None, /, **options: Any) -> Any:
        return (lambda fn: self._kind(fn, options)) if fn is None else self._kind(fn, options)


task = Decorator(TaskFunction, "A function that a runner executes.")
branch = Decorator(BranchFunction, "A task that returns the names of the children to run.")
sensor = Decorator(SensorFunction, "A task that is polled `every` so often, until it is truthy.")
