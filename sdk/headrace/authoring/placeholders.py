"""What a workflow's body works with: placeholders for values, and subgraphs to join with >>."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from headrace.authoring.builder import EdgeSource, active_builder, current_builder
from headrace.values.passing import give, take
from headrace.values.shapes import ANY
from headrace_model.bindings import Binding, Dict, Item, List, Literal, Output, Param
from headrace_model.errors import DefinitionError
from headrace_model.values import to_json


class Subgraph:
    """Part of a graph. Edges into it go to its roots, and edges out of it leave its leaves."""

    def __init__(self, roots: tuple[str, ...], leaves: tuple[EdgeSource, ...]) -> None:
        self._roots = roots
        self._leaves = leaves

    def __rshift__(self, other: Any) -> Any:
        return _connect(self, other)[1]

    def __rrshift__(self, other: Any) -> Any:
        return _connect(other, self)[1]

    def __lshift__(self, other: Any) -> Any:
        return _connect(other, self)[0]

    def __rlshift__(self, other: Any) -> Any:
        return _connect(self, other)[0]


def _connect(before: object, after: object) -> tuple[Subgraph, Subgraph]:
    first, second = _as_subgraph(before), _as_subgraph(after)
    builder = current_builder(">>")
    for leaf in first._leaves:
        for root in second._roots:
            builder.add_edge(leaf, root)
    # An empty list in the middle of a chain must not cut it in two.
    return (first if first._roots else second), (second if second._leaves else first)


def _as_subgraph(value: object) -> Subgraph:
    if isinstance(value, Subgraph):
        return value
    if isinstance(value, list | tuple):
        parts = [_as_subgraph(each) for each in value]
        roots = tuple(root for part in parts for root in part._roots)
        return Subgraph(roots, tuple(leaf for part in parts for leaf in part._leaves))
    raise DefinitionError(f">> and << join tasks, groups or lists of them, not {_describe(value)}")


def _refuse(action: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(self: Placeholder, *_: object) -> NoReturn:
        raise DefinitionError(
            f"{self._what} has no value yet: a workflow's body runs at load time, only to build "
            f"the graph, so you cannot {action}. {instead}"
        )

    return refuse


_TO_DECIDE = "To decide at run time, pass it to a @branch task or to condition(...)."
_TO_COMPUTE = "Pass it to a @task and do that there."


class Placeholder:
    """A value that will exist only in a run."""

    def __init__(self, binding: Binding, what: str) -> None:
        self._binding = binding
        self._what = what

    def __repr__(self) -> str:
        return f"<placeholder: {self._what}>"

    def __getitem__(self, step: str | int) -> Any:
        what = f"{self._what}[{step!r}]"
        match self._binding:
            case Param() | Output() | Item() if type(step) in (str, int):
                return Placeholder(replace(self._binding, path=(*self._binding.path, step)), what)
            case List(items) if type(step) is int:
                return _handle(items[step], what)
            case Dict(entries) if isinstance(step, str):
                return _handle(entries[step], what)
            case Literal(value):
                given = current_builder(what).flow.given_by(self._binding).at(step)
                return take(value[step], what, ANY, given)
        return _refuse("slice it or index it that way", _TO_COMPUTE)(self)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self._binding, List):  # a group that returns several results
            return (self[index] for index in range(len(self._binding.items)))
        return _refuse(
            "loop over it", "Write some_task.map(it), or .map(a, b) in place of zip(a, b)."
        )(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _refuse(f"use its .{name}", _TO_COMPUTE)(self)

    __bool__ = _refuse("test it with `if`, `and`, `or` or `not`", _TO_DECIDE)
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse("compare it", _TO_DECIDE)
    __contains__ = _refuse("use `in` on it", _TO_DECIDE)
    __hash__ = _refuse("use it as a key", _TO_DECIDE)
    __str__ = __format__ = __fspath__ = _refuse(
        "put it into text",
        "In a shell command write {{ params.name }} or {{ tasks.name.result }}; "
        "otherwise pass it to a @task and build the text there.",
    )
    __len__ = __int__ = __float__ = __index__ = __neg__ = _refuse("calculate with it", _TO_COMPUTE)
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __len__
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __pow__ = __len__


class SubgraphHandle(Placeholder, Subgraph):
    """What calling a task or group gives: its place in the graph, and its result."""

    def __init__(
        self, binding: Binding, what: str, roots: tuple[str, ...], leaves: tuple[EdgeSource, ...]
    ) -> None:
        Placeholder.__init__(self, binding, what)
        Subgraph.__init__(self, roots, leaves)

    def value(self, key: str) -> Any:
        """One of the values set by the task whose result this is."""
        match self._binding:
            case Output(node, None, ()):
                return Placeholder(Output(node, key), f"The value {key!r} of {node!r}")
        raise DefinitionError(f"{self._what} is not one task's, so it has no named values.")


class NodeHandle(SubgraphHandle):
    def __init__(self, node: str) -> None:
        super().__init__(Output(node), f"The result of {node!r}", (node,), (EdgeSource(node),))
        self._node = node


def _handle(binding: Binding, what: str) -> Placeholder:
    """For one part of what a group returns. A task's result also stands for that task."""
    match binding:
        case Output(node, None, ()):
            return NodeHandle(node)
    return Placeholder(binding, what)


class ConditionHandle(NodeHandle):
    @property
    def true(self) -> Subgraph:
        return Subgraph(self._roots, (EdgeSource(self._node, "true"),))

    @property
    def false(self) -> Subgraph:
        return Subgraph(self._roots, (EdgeSource(self._node, "false"),))


def to_binding(value: object, what: str) -> Binding:
    """Data, placeholders, or lists and dicts of both."""
    if isinstance(value, Placeholder):
        return value._binding
    if _holds_placeholder(value):
        if isinstance(value, dict):
            to_json(dict.fromkeys(value), what)
            return Dict({key: to_binding(entry, what) for key, entry in value.items()})
        assert isinstance(value, list | tuple)
        return List(tuple(to_binding(item, what) for item in value))
    if callable(value) and hasattr(value, "options"):
        raise DefinitionError(f"{what} is {_describe(value)}")
    json, shape = give(value, what)
    literal = Literal(msgspec.json.decode(json))
    if shape.is_typed and (builder := active_builder()):
        builder.flow.add_literal(literal, shape)
    return literal


def _holds_placeholder(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_placeholder, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Placeholder)


def _describe(value: object) -> str:
    if callable(value):
        name = getattr(value, "__name__", "it")
        return f"the function {name} itself. Call it to add it to the graph: {name}(...)."
    return f"{value!r:.60}. Is a @task decorator missing?"
