"""Puts a test's stand-ins in the place of tasks, leaving the graph and its options as they are."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from headrace.authoring.node_function import NodeFunction
from headrace.authoring.workflows import BuiltWorkflow
from headrace.execution.call import Code
from headrace_model.bindings import Binding, Dict, Literal
from headrace_model.errors import UsageError, suggest
from headrace_model.spec import ChildRun, Node, Task


class Replacements:
    def __init__(self, stand_ins: Mapping[Any, Any]) -> None:
        self._stand_ins = stand_ins
        self._names_seen: set[str] = set()
        self._used: set[object] = set()

    def apply(self, built: BuiltWorkflow) -> BuiltWorkflow:
        code = dict(built.code)
        root = built.spec.root.with_each_node(lambda node: self._replaced(node, code))
        for callback in code.keys() - {node.id for node in root.all_nodes()}:
            if key := self._key_for(callback, code[callback]):
                code[callback] = Code(_as_function(self._stand_ins[key]))
        return BuiltWorkflow(replace(built.spec, root=root), code)

    def require_all_used(self) -> None:
        for key in self._stand_ins.keys() - self._used:
            name = getattr(key, "__name__", str(key))
            raise UsageError(
                f"There is no task {name!r} to replace. {suggest(name, self._names_seen - {name})}"
            )

    def _replaced(self, node: Node, code: dict[str, Code]) -> Node:
        body, real = node.body, code.get(node.id)
        if (key := self._key_for(node.name, real)) is None:
            return node
        stand_in = self._stand_ins[key]
        if real:  # it keeps its role, so a branch still chooses and a sensor still polls
            code[node.id] = real._replace(function=_as_function(stand_in))
            return node
        if isinstance(body, Task) and body.kind == "condition":
            if not isinstance(stand_in, bool):
                raise UsageError(f"Replace the condition {node.name!r} with True or False.")
            sides: dict[str, Binding] = {"left": Literal(stand_in), "right": Literal(True)}
            return replace(node, body=Task("condition", {"op": "=="}, sides))
        code[node.id] = Code(_as_function(stand_in))
        # A command's inputs go unread, but stay, so that it waits for what its templates name.
        inputs = body.inputs if isinstance(body, Task) else {}
        if isinstance(body, ChildRun):
            inputs = {"kwargs": Dict(body.params)}
        return replace(node, body=Task("python", {"function": node.name, "role": "task"}, inputs))

    def _key_for(self, name: str, real: Code | None) -> object:
        """A name is more particular than a function, which several tasks may share, so it wins."""
        self._names_seen.add(name)
        keys = [name] if name in self._stand_ins else []
        keys += [
            key
            for key in self._stand_ins
            if real and real.function is (key.function if isinstance(key, NodeFunction) else key)
        ]
        self._used.update(keys)
        return keys[0] if keys else None


def _as_function(stand_in: Any) -> Callable[..., Any]:
    is_class_of_error = isinstance(stand_in, type) and issubclass(stand_in, BaseException)
    if callable(stand_in) and not is_class_of_error:
        function: Callable[..., Any] = stand_in
        return function

    def constant(*args: object, **kwargs: object) -> Any:
        if is_class_of_error or isinstance(stand_in, BaseException):
            raise stand_in
        return stand_in

    return constant
