"""Which annotations meet in a workflow's graph: what each Python task takes, and who takes from it.

A body only records its calls here. Annotations are read when a task first needs them.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from typing import Any

from headrace.values.passing import Argument, Taking, lost_type, not_rebuilt, parts_beyond_json
from headrace.values.shapes import ANY, EACH, Shape, Source, annotations_of, shape_of
from headrace_model.bindings import Binding, Dict, Item, List, Literal, Output, Param, walk
from headrace_model.errors import DefinitionError
from headrace_model.spec import Loop, Map, Node


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.annotations = annotations_of(function)
        self.takes_typed = any(
            each.is_typed for name, each in self.annotations.items() if name != "return"
        )
        self._positional: list[str] = []
        self._named: set[str] = set()
        self._more_positional = self._more_named = ""
        with suppress(TypeError, ValueError):
            for name, each in inspect.signature(function).parameters.items():
                if each.kind is each.VAR_POSITIONAL:
                    self._more_positional = name
                elif each.kind is each.VAR_KEYWORD:
                    self._more_named = name
                else:
                    self._named.add(name)
                    self._positional += [name] * (each.kind is not each.KEYWORD_ONLY)

    def parameter_for(self, place: int | str) -> str:
        if isinstance(place, str):
            return place if place in self._named else self._more_named
        is_named = place < len(self._positional)
        return self._positional[place] if is_named else self._more_positional


@dataclass(eq=False)
class TaskTypes:
    """Of one Python task in a flow."""

    flow: Flow
    node: str
    function: Callable[..., Any]
    bindings: Mapping[int | str, Binding]  # by position or keyword
    loop: str | None  # the innermost around it

    @cached_property
    def arguments(self) -> dict[int | str, Argument]:
        arguments = {}
        for place, binding in self.bindings.items():
            signature = self.flow.signature(self.function)
            name = signature.parameter_for(place)
            wanted = signature.annotations.get(name, ANY)
            is_strict = self.flow.holds_typed_param(binding)
            arguments[place] = Argument(name, wanted, self.flow.given_by(binding), is_strict)
        return arguments

    @cached_property
    def takes_typed(self) -> bool:
        if self.bindings and self.flow.signature(self.function).takes_typed:
            return True
        return any(map(self.flow.gives_typed, self.bindings.values()))

    @property
    def returns(self) -> Shape:
        return self.flow.signature(self.function).annotations.get("return", ANY)

    @cached_property
    def gives(self) -> Shape:
        """What passes as JSON data, such as a tuple, is rebuilt only for a taker that asks."""
        return self.returns if any(parts_beyond_json(self.returns)) else _as_json(self.returns)

    @property
    def previous(self) -> Shape:
        return self.flow.given_by(Output(self.loop)) if self.loop else ANY

    def takings(self, key: str | None) -> list[Taking]:
        """Of its result, or of the value that it sets under `key`."""
        return self.flow.takings[self.node, key]

    def meetings(self) -> Iterator[tuple[Shape, Taking]]:
        """Each value that goes into its arguments."""
        for name, wanted, given, _ in self.arguments.values():
            who = f"the parameter {name!r} of {self.node.removesuffix('[]')!r}"
            yield from _meetings(given, Taking(who, wanted, (), True))


@dataclass(eq=False)
class Flow:
    body: Callable[..., Any] | None = None  # whose parameters are the run's
    tasks: dict[str, TaskTypes] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    _to_children: list[tuple[Shape, Taking]] = field(default_factory=list)
    _literals: dict[int, tuple[Literal, Shape]] = field(default_factory=dict)
    _signatures: dict[int, Signature] = field(default_factory=dict)

    def add_task(
        self,
        node: str,
        function: Callable[..., Any],
        args: Sequence[Binding],
        kwargs: Mapping[str, Binding],
        loop: str | None,
    ) -> TaskTypes:
        bindings: dict[Any, Binding] = {**dict(enumerate(args)), **kwargs}
        self.tasks[node] = TaskTypes(self, node, function, bindings, loop)
        return self.tasks[node]

    def add_child(self, name: str, body: Callable[..., Any], params: Mapping[str, Binding]) -> None:
        """A child run goes by its own annotations alone, as others may start it too."""
        wanted = Flow(body).params
        for param, binding in params.items():
            who = f"the parameter {param!r} of the workflow {name!r}"
            whole = Taking(who, wanted.get(param, ANY), (), False)
            for given, taking in _meetings(self.given_by(binding), whole):
                if given.source and given.source.node:  # the task checks what it gives
                    self._to_children.append((given, taking))
                elif lost := lost_type(given, taking.wanted):
                    is_date_param = not given.source and lost.cls in (date, datetime)
                    if not is_date_param:  # which the child gets as ISO 8601 text
                        raise DefinitionError(f"The value {not_rebuilt(lost, taking)}")

    def add_literal(self, literal: Literal, shape: Shape) -> None:
        self._literals[id(literal)] = literal, replace(shape, source=Source(None))

    def signature(self, function: Callable[..., Any]) -> Signature:
        if id(function) not in self._signatures:
            self._signatures[id(function)] = Signature(function)
        return self._signatures[id(function)]

    @cached_property
    def params(self) -> Mapping[str, Shape]:
        """One with no annotation has the type of its default."""
        if self.body is None:
            return {}
        declared = inspect.signature(self.body).parameters.items()
        by_default = {
            name: shape_of(type(each.default))
            for name, each in declared
            if each.annotation is each.empty and each.default is not None
        }
        return by_default | annotations_of(self.body)

    @cached_property
    def takings(self) -> defaultdict[tuple[str | None, str | None], list[Taking]]:
        """By the giver's node and key."""
        takings = defaultdict(list)
        to_tasks = (each for task in self.tasks.values() for each in task.meetings())
        for given, taking in (*to_tasks, *self._to_children):
            if source := given.source:
                takings[source.node, source.key].append(taking._replace(path=source.path))
        return takings

    def holds_typed_param(self, binding: Binding) -> bool:
        for part in walk(binding):
            match part:
                case Param() if self.given_by(part).is_typed:
                    return True
                case Item(node, position) if isinstance(outer := self.nodes[node].body, Map):
                    if self.holds_typed_param(outer.over[position]):
                        return True
        return False

    def gives_typed(self, binding: Binding) -> bool:
        """Quick for the usual argument, as every task asks."""
        if isinstance(binding, Output) and binding.node in self.tasks:
            return self.tasks[binding.node].gives.is_typed
        return self.given_by(binding).is_typed

    def given_by(self, binding: Binding | None) -> Shape:
        match binding:
            case Output(node, key, path):
                return self._output(node, key).at(*path)
            case Item(node, position, path) if isinstance(outer := self.nodes[node].body, Map):
                return self.given_by(outer.over[position]).at(EACH, *path)
            case Param(name, path):
                return self.params.get(name, ANY).at(*path)
            case Literal() if id(binding) in self._literals:
                return self._literals[id(binding)][1]
            case List(items):
                return Shape("list", parts=dict(enumerate(map(self.given_by, items))))
            case Dict(entries):
                return Shape("dict", parts={key: self.given_by(it) for key, it in entries.items()})
        return ANY

    def _output(self, node: str, key: str | None) -> Shape:
        if task := self.tasks.get(node):
            return replace(ANY if key else task.gives, source=Source(node, key))
        match self.nodes[node].body if node in self.nodes and not key else None:
            case Map(scope=scope):
                return Shape("list", each=self.given_by(scope.output))
            case Loop(scope=scope):
                return self.given_by(scope.output)
        return ANY


def _meetings(given: Shape, taking: Taking) -> Iterator[tuple[Shape, Taking]]:
    if given.choices:
        taking = taking._replace(sees_giver=taking.sees_giver and given.kind != "any")
        for each in given.choices:
            yield from _meetings(each, taking)
    elif given.source or not given.inner:
        yield given, taking
    elif given.kind in ("list", "dict"):
        for step in given.parts or [EACH]:
            inside = taking._replace(wanted=taking.wanted.inside(step))
            yield from _meetings(given.inside(step), inside)


def _as_json(shape: Shape) -> Shape:
    if not shape.is_typed:
        return shape
    if shape.kind == "typed":
        plain = next((each for each in (str, int) if issubclass(shape.cls, each)), None)
        return Shape("plain", plain) if plain else Shape("list")
    parts = {step: _as_json(each) for step, each in shape.parts.items()}
    kind = "list" if shape.kind == "tuple" else shape.kind
    return Shape(kind, each=shape.each and _as_json(shape.each), parts=parts)
