"""Rebuilds a typed value from its JSON data."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from enum import Enum
from pathlib import PurePath
from typing import Any, get_origin

import msgspec

from headrace.values.flattening import Place, Unfit
from headrace.values.shapes import (
    ANY,
    SEQUENCES,
    TABLE_TYPES,
    Shape,
    describe,
    fields_of,
    library_type,
    shape_of,
)
from headrace_model.errors import HeadraceError
from headrace_model.values import ARRAY, TABLE
from headrace_model.zoned_times import parse_zoned


class Rebuilder:
    def __init__(
        self, load_table: Callable[[Any, str | None], Any] | None, is_strict: bool = False
    ) -> None:
        """`load_table` takes a reference and the type wanted. Without it there are none.

        With `is_strict`, the data must fit the giver's annotation too, where that counts.
        """
        self._load_table = load_table
        self._is_strict = is_strict
        self._forgiven = () if is_strict else (Unfit,)

    def rebuild(self, data: Any, wanted: Shape, given: Shape = ANY, place: Place = ()) -> Any:
        """By the taker's annotation, `wanted`, and where that is silent by the giver's.

        Annotations of JSON's own types are not checked, and None always passes, as it is what a
        skipped task gives.
        """
        if data is None or isinstance(data, date):  # a parameter's date has been rebuilt already
            return data
        if not (wanted.is_typed or given.is_typed or self._load_table):
            return data
        if isinstance(data, str) and wanted.is_number:  # so a Decimal does not arrive as its text
            wanted = ANY
        if given.kind != "any" and _leaves_it_to(given, wanted):
            # The giver has checked each typed value, so only plain data can belie its annotation.
            with suppress(*self._forgiven):
                return self.rebuild(data, given, ANY, place)
            given = ANY
        if wanted.kind == "typed":
            value = self._convert(data, wanted, place)
            if given.kind != "typed" or self._is_strict:
                _refuse_mistyped_fields(data, wanted, place)
            return value
        if self._load_table and isinstance(data, dict) and len(data) == 1:
            if TABLE in data:
                named = filter(None, (library_type(each.cls) for each in wanted.inner))
                return self._load_table(data, next(filter(TABLE_TYPES.__contains__, named), None))
            if ARRAY in data:
                from headrace.values import numpy_values

                return numpy_values.rebuild(data, None)
        if wanted.kind == "union":
            return self._one_member(data, wanted, given, place)
        if given.kind == "typed":  # the taker asks for the fields of a record as plain data
            given = ANY
        if isinstance(data, list):
            items = [
                self.rebuild(each, wanted.inside(n), given.inside(n), (*place, n))
                for n, each in enumerate(data)
            ]
            try:
                return SEQUENCES.get(wanted.kind, list)(items)
            except TypeError as problem:
                raise _misfit(place, wanted, problem) from None
        if isinstance(data, dict):
            keys = wanted.type if wanted.kind == "dict" else None
            keys = keys or (given.type if given.kind == "dict" and not wanted.inner else None)
            return {
                self._key(key, keys): self.rebuild(
                    each, wanted.inside(key), given.inside(key), (*place, key)
                )
                for key, each in data.items()
            }
        return data

    def _one_member(self, data: Any, wanted: Shape, given: Shape, place: Place) -> Any:
        """The first that fits, and before any other, one that takes the data as it is."""
        problem = None
        for member in sorted(wanted.inner, key=lambda each: each.is_typed):
            if _may_hold(member, data):
                try:
                    return self.rebuild(data, member, given, place)
                except Unfit as unfit:
                    problem = unfit
        if problem and all(each.is_typed for each in wanted.inner):
            raise problem
        return data

    def _key(self, key: str, cls: Any) -> Any:
        with suppress(msgspec.ValidationError, TypeError, ValueError):
            if cls and library_type(cls):
                return cls(key)
            if cls:
                holder = dict[cls, None]
                return msgspec.convert(
                    {_with_zones(key, shape_of(cls)): None},
                    holder,
                    str_keys=True,
                    dec_hook=self._of_other_type,
                ).popitem()[0]
        return key

    def _convert(self, data: Any, wanted: Shape, place: Place) -> Any:
        try:
            if b']"' in msgspec.json.encode(data):  # which is far quicker than a walk
                data = _with_zones(data, wanted)
            if library_type(wanted.cls):
                return self._of_other_type(wanted.type, data)
            if issubclass(wanted.cls, Enum):  # msgspec knows only those of text or whole numbers
                for member in wanted.cls:
                    if _as_data(member.value) == data:
                        return member
            return msgspec.convert(data, wanted.type, str_keys=True, dec_hook=self._of_other_type)
        except HeadraceError:
            raise
        except (
            msgspec.ValidationError,
            TypeError,
            ValueError,
            NameError,
            OverflowError,
        ) as problem:
            raise _misfit(place, wanted, problem) from None

    def _of_other_type(self, annotation: Any, data: Any) -> Any:
        """For those that msgspec does not know."""
        cls = get_origin(annotation) or annotation
        library = library_type(cls)
        if isinstance(data, cls):
            return data
        if library in TABLE_TYPES:
            if not (self._load_table and isinstance(data, dict) and TABLE in data):
                raise TypeError(f"Expected a table, got `{type(data).__name__}`")
            return self._load_table(data, library)
        if library == "pydantic.BaseModel":
            return cls.model_validate_json(msgspec.json.encode(data))
        if library:
            from headrace.values import numpy_values

            return numpy_values.rebuild(data, annotation)
        if issubclass(cls, PurePath):
            if "://" in (text := msgspec.convert(data, str)):
                raise ValueError("It is a URL, of which a path would drop a slash")
            return cls(text)
        if cls.__module__.startswith("pandas") and issubclass(cls, datetime | timedelta):
            return cls(msgspec.convert(data, datetime if issubclass(cls, datetime) else timedelta))
        raise TypeError(f"A {cls.__name__} cannot be rebuilt")


def _leaves_it_to(given: Shape, wanted: Shape) -> bool:
    """Whether the giver's annotation is the more exact of the two."""
    if wanted.kind == "union":
        return given in wanted.inner or any(_leaves_it_to(given, each) for each in wanted.inner)
    if wanted.kind == given.kind == "typed":
        return given.type != wanted.type and wanted.type in given.cls.__mro__
    return wanted.kind == "any"


def _with_zones(data: Any, shape: Shape) -> Any:
    """With each datetime that names its zone rebuilt, as msgspec reads only an offset."""
    if not shape.is_typed or library_type(shape.cls):
        return data
    if shape.kind == "union":
        for member in shape.inner:
            data = _with_zones(data, member)
    elif isinstance(data, str):
        if data.endswith("]") and shape.kind == "typed" and issubclass(shape.cls, datetime):
            return parse_zoned(data)
    elif isinstance(data, list):
        return [_with_zones(each, shape.inside(n)) for n, each in enumerate(data)]
    elif isinstance(data, dict):
        keys = shape_of(shape.type) if shape.kind == "dict" else ANY
        return {
            _with_zones(key, keys): _with_zones(it, shape.inside(key)) for key, it in data.items()
        }
    return data


def _refuse_mistyped_fields(data: Any, shape: Shape, place: Place) -> None:
    """msgspec would drop an unknown key, and give the field that was meant its default."""
    if not (isinstance(data, dict | list) and shape.is_typed) or library_type(shape.cls):
        return
    if shape.kind == "union":
        if len(typed := [each for each in shape.inner if each.is_typed]) == 1:
            _refuse_mistyped_fields(data, typed[0], place)
        return
    if shape.kind == "typed" and isinstance(data, dict):
        fields = fields_of(shape.cls).keys()
        if (unknown := data.keys() - fields) and (absent := sorted(map(str, fields - data.keys()))):
            raise Unfit(
                place,
                f"has {min(unknown)!r}, which {describe(shape)} lacks, and no {absent[0]!r}. "
                "Correct that key, or remove it.",
            )
    for step, each in data.items() if isinstance(data, dict) else enumerate(data):
        _refuse_mistyped_fields(each, shape.inside(step), (*place, step))


def _as_data(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _may_hold(shape: Shape, data: Any) -> bool:
    if shape.kind == "plain":
        return type(data) is shape.type or (shape.type is float and type(data) is int)
    return shape.kind in ("any", "typed") or isinstance(
        data, dict if shape.kind == "dict" else list
    )


def _misfit(place: Place, wanted: Shape, problem: Exception) -> Unfit:
    cause = " ".join(str(problem).split()).rstrip(".")
    return Unfit(place, f"cannot be rebuilt as {describe(wanted)}: {cause[:500]}.")
