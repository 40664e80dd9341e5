"""Where a node's inputs come from."""

from __future__ import annotations

import typing
from collections.abc import Iterator
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

from headrace_model.errors import BadValue
from headrace_model.params import ParamType
from headrace_model.values import pick

ALL_VALUES = ""  # as an Output's key: the dict of all the values that the node set

FactName: TypeAlias = typing.Literal[
    "id",  # of a run, or of a task's latest attempt
    "repairs",
    "started_at",
    "logical_time",
    "cause",
    "tables",
    "table_version",
    "table_time",
    "state",
    "attempts",
    "retries",
    "values_of_items",
]


class _Binding(Struct, frozen=True, omit_defaults=True, tag=str.lower):
    pass


class Literal(_Binding, frozen=True):
    value: Any


class Param(_Binding, frozen=True):
    name: str
    path: tuple[str | int, ...] = ()


class Output(_Binding, frozen=True):
    """A node's result, or with `key` one of the values that it set."""

    node: str
    key: str | None = None
    path: tuple[str | int, ...] = ()


class Item(_Binding, frozen=True):
    """The enclosing map's current item, from the list at `position` of those it maps over."""

    node: str
    position: int = 0
    path: tuple[str | int, ...] = ()
    param_type: ParamType | None = None  # if the list is a parameter


class Template(_Binding, frozen=True):
    """Text that a runner renders, with what its own names and its `tasks.…` stand for."""

    text: str
    names: dict[str, Binding] = {}
    tasks: dict[str, Output] = {}


class List(_Binding, frozen=True):
    items: tuple[Binding, ...]


class Dict(_Binding, frozen=True):
    entries: dict[str, Binding]


class Fact(_Binding, frozen=True):
    """Databricks only: something that the planner knows of the run, or of one task in it."""

    name: FactName
    of_task: str | None = None
    table: str | None = None
    part: str = ""  # of a time, one of TIME_PARTS; of items' values, the key
    zone: str | None = None  # in which a time is read, if not UTC
    wording: dict[str, str] = {}  # Databricks' own words for some of the values


class Text(_Binding, frozen=True):
    """Databricks only: its parts joined, each as text or else as JSON, and parsed if `is_json`.

    It needs no template engine, so the planner fills it in. Unlike a template, it can therefore
    give a map its items and a child run its parameters.
    """

    parts: tuple[str | Param | Output | Item | Fact, ...]
    is_json: bool = False


class Indexes(_Binding, frozen=True):
    """Airflow only: 0, 1, 2 and so on, up to the `count` of these lists' or dicts' lengths."""

    of: tuple[Binding, ...]
    count: typing.Literal["sum", "min", "max"] = "sum"


Binding: TypeAlias = Literal | Param | Output | Item | Template | List | Dict | Indexes | Text


class Sources(Protocol):
    """The data that bindings draw on."""

    def param(self, name: str) -> Any: ...
    def output(self, node: str, key: str | None) -> Any: ...
    def item(self, node: str, position: int) -> Any: ...
    def render(self, template: Template) -> Any: ...


def evaluate(binding: Binding, sources: Sources) -> Any:
    match binding:
        case Literal(value):
            return value
        case Param(name, path):
            return pick(sources.param(name), path, f"The parameter {name!r}")
        case Output(node, key, path):
            value = sources.output(node, key)
            # What a skipped or failed task would have given is None, in whole or in part.
            return None if value is None else pick(value, path, f"The result of {node!r}")
        case Item(node, position, path, param_type):
            item = sources.item(node, position)
            revived = param_type.revive(item) if param_type else item
            return pick(revived, path, f"The item of {node!r}")
        case Template():
            return sources.render(binding)
        case List(items):
            return [evaluate(item, sources) for item in items]
        case Indexes(of, count):
            return _indexes([evaluate(each, sources) or [] for each in of], count)
        case Dict(entries):
            return {key: evaluate(entry, sources) for key, entry in entries.items()}
        case Text():
            raise TypeError("The planner fills in a Text before anything evaluates it.")


def _indexes(values: list[Any], count: str) -> list[int]:
    for value in values:
        if not isinstance(value, list | dict):
            raise BadValue(f"Only a list or a dict can be mapped over, not {value!r:.80}.")
    lengths = [len(value) for value in values]
    return list(range({"sum": sum(lengths), "min": min(lengths), "max": max(lengths)}[count]))


def walk(*bindings: Binding) -> Iterator[Binding]:
    """The bindings and all that they contain."""
    for binding in bindings:
        yield binding
        match binding:
            case Template(_, names, tasks):
                yield from walk(*names.values(), *tasks.values())
            case List(items) | Indexes(items):
                yield from walk(*items)
            case Dict(entries):
                yield from walk(*entries.values())
            case Text(parts):
                yield from (part for part in parts if not isinstance(part, str | Fact))
