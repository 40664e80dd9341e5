"""Turns a typed value into JSON data, and notes what it was."""

import copy
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import msgspec
from msgspec import Struct

from headrace.values.shapes import (
    ANY,
    TABLE_TYPES,
    TEXT_TYPES,
    Kind,
    Shape,
    field_names,
    library_type,
)
from headrace_model.values import DEEPEST
from headrace_model.zoned_times import zone_name, zoned_text

Place = tuple[str | int, ...]


class Unfit(Exception):
    """A part of a value cannot be flattened or rebuilt. The problem continues "it ..."."""

    def __init__(self, place: Place, problem: str) -> None:
        where = "".join(f"[{step!r}]" for step in place[:12])
        super().__init__(f"{f'the part at {where}' if place else 'it'} {problem}")


class Flattener:
    def __init__(self, refer_to: Callable[[Any], Any]) -> None:
        """`refer_to` stores a table, and gives its reference."""
        self._refer_to = refer_to

    def flatten(self, value: Any, place: Place = ()) -> tuple[Any, Shape]:
        cls = type(value)
        if value is None or cls in (str, int, float, bool):
            return value, ANY
        if len(place) > DEEPEST:
            raise Unfit((), f"contains itself, or is nested more than {DEEPEST} deep.")
        if issubclass(cls, dict):
            return self._dict(value, place)
        if issubclass(cls, set | frozenset):
            kind: Kind = "set" if isinstance(value, set) else "frozenset"
            items = [self.flatten(each, (*place, n)) for n, each in enumerate(value)]
            # In an order that is the same in every process.
            return _sequence(kind, sorted(items, key=lambda each: _rank(each[0])))
        if issubclass(cls, list | tuple):
            data, shape = _sequence(
                "list" if isinstance(value, list) else "tuple",
                [self.flatten(each, (*place, n)) for n, each in enumerate(value)],
            )
            return data, Shape("typed", cls) if hasattr(cls, "_fields") else shape
        try:
            return self._object(value, place)
        except (TypeError, ValueError, RuntimeError) as problem:
            cause = str(problem).rstrip(".")
            raise Unfit(place, f"is a {cls.__name__} that cannot be stored: {cause}.") from None

    def _object(self, value: Any, place: Place) -> tuple[Any, Shape]:
        cls = type(value)
        if issubclass(cls, Enum):
            return self.flatten(value.value, place)[0], Shape("typed", cls)
        if issubclass(cls, TEXT_TYPES):
            value = _standard(value)
            if isinstance(value, datetime) and zone_name(value):
                return zoned_text(value), Shape("typed", datetime)
            data = str(value) if isinstance(value, PurePath) else msgspec.to_builtins(value)
            return data, Shape("typed", Path if isinstance(value, Path) else type(value))
        library, shape = library_type(cls), Shape("typed", cls)
        if library in TABLE_TYPES:
            return self._refer_to(value), shape
        if library == "pydantic.BaseModel":
            return value.model_dump(mode="json", by_alias=True, round_trip=True), shape
        if library:
            from headrace.values import numpy_values

            return numpy_values.flatten(value), shape
        if issubclass(cls, str | int | float):
            return value, ANY
        if (names := field_names(cls)) is None:
            raise Unfit(place, f"is of type {cls.__name__}. {_advice(cls)}")
        fields = {
            name: self.flatten(each, (*place, name))[0]
            for name in names
            if (each := getattr(value, name, msgspec.UNSET)) is not msgspec.UNSET
        }
        if not isinstance(value, Struct):
            return fields, shape
        flat = copy.copy(value)  # so that msgspec applies its tag and its names
        for name, each in fields.items():
            msgspec.structs.force_setattr(flat, name, each)
        return msgspec.to_builtins(flat), shape

    def _dict(self, value: dict[Any, Any], place: Place) -> tuple[Any, Shape]:
        data, parts, key_types = {}, {}, set()
        for key, entry in value.items():
            name, shape = self.flatten(key, place)
            if type(name) in (int, float):
                key_types.add(shape.type or type(name))
                name = msgspec.json.encode(name).decode()
            elif isinstance(name, str):
                key_types.add(shape.type)
            else:
                raise Unfit(place, f"has the key {key!r:.40}, which cannot be written as text.")
            data[name], parts[name] = self.flatten(entry, (*place, name))
        if len(key_types) > 1:
            raise Unfit(place, "has keys of several types. Give them all one type.")
        return data, _collection("dict", parts, next(iter(key_types), None))


def _sequence(kind: Kind, items: Iterable[tuple[Any, Shape]]) -> tuple[Any, Shape]:
    parts = dict(enumerate(shape for _, shape in items))
    return [data for data, _ in items], _collection(kind, parts)


def _collection(kind: Kind, parts: dict[Any, Shape], keys: type | None = None) -> Shape:
    first = next(iter(parts.values()), ANY)
    is_uniform = all(each is first or each == first for each in parts.values())
    shape = Shape(kind, keys, first) if is_uniform else Shape(kind, keys, parts=parts)
    return shape if shape.is_typed else ANY


def _rank(data: Any) -> tuple[float, str]:
    return data if type(data) in (int, float) else 0, repr(data)


def _standard(value: Any) -> Any:
    """pandas has subclasses of its own for times and durations."""
    if isinstance(value, datetime) and type(value) is not datetime:
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    return value


def _advice(cls: type) -> str:
    if cls.__module__ == "headrace.authoring.placeholders":
        return "Only a list or a dict can hold what has no value yet. Build the object in a @task."
    if cls.__name__ == "LazyFrame":
        return "Call its .collect()."
    return "Convert it to JSON data, a dataclass, a table, or another of the typed values."
