"""Gives a value as JSON, having checked that it comes back the same, and takes one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from msgspec import UNSET
from msgspec.json import decode

from headrace.values.comparing import require_same
from headrace.values.flattening import Flattener, Unfit
from headrace.values.rebuilding import Rebuilder
from headrace.values.references import TableHost
from headrace.values.shapes import (
    ANY,
    EACH,
    TABLE_TYPES,
    TEXT_TYPES,
    Shape,
    Step,
    describe,
    fields_of,
    is_typed_class,
    library_type,
    shape_of,
)
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.values import TABLE, to_json

_STANDARD = (date, datetime, time, timedelta, Decimal, UUID, bytes, bytearray, int, float)
_BY_NAME = {cls.__name__: cls for cls in (*_STANDARD, Path, PurePosixPath, PureWindowsPath)}


class Misfit(BadValue):
    """Data cannot be rebuilt as its annotation says."""


class Argument(NamedTuple):
    name: str  # of the parameter
    wanted: Shape
    given: Shape
    is_strict: bool = False  # it holds a typed parameter of the run, which nothing has checked


class Taking(NamedTuple):
    """A parameter that takes a value, or the part of it at `path`."""

    who: str
    wanted: Shape
    path: tuple[Step, ...]
    sees_giver: bool  # False for a child run, and for a map's item from a list of mixed types


class Giver(Protocol):
    @property
    def returns(self) -> Shape: ...
    def takings(self, key: str | None) -> Iterable[Taking]: ...


class Given(NamedTuple):
    json: bytes
    shape: Shape = ANY


def give(
    value: Any,
    what: str,
    host: TableHost | None = None,
    giver: Giver | None = None,
    key: str | None = None,
    limit: int = limits.VALUE_BYTES,
) -> Given:
    """A result, or with `key` a named value. Without a `host`, tables stay inside the JSON."""
    try:
        return Given(to_json(value, what, limit))
    except BadValue:
        pass
    originals, declared = {}, giver.returns if giver and key is None else ANY

    def refer_to(table: Any) -> Any:
        from headrace.values import tables

        reference = tables.refer_to(table, what, host)
        originals[id(reference[TABLE]["head"])] = table
        return reference

    def original(reference: Any, _: str | None) -> Any:  # `refer_to` has compared it
        return originals[id(reference[TABLE]["head"])]

    try:
        data, shape = Flattener(refer_to).flatten(value)
        json = to_json(data, what, limit)
        rebuilder = Rebuilder(original)
        by = declared if declared.is_typed else shape
        require_same(value, rebuilder.rebuild(data, by))
    except Unfit as problem:
        hint = f" Its annotation is {describe(declared)}." if declared.is_typed else ""
        raise BadValue(f"{what} cannot be passed on: {problem}{hint}") from None
    for taking in giver.takings(key) if giver else ():
        if declared.is_typed and taking.sees_giver:
            continue
        if lost := lost_type(part := shape.at(*taking.path), taking.wanted):
            alternative = " Or annotate the result." if key is None and taking.sees_giver else ""
            raise BadValue(f"{what} {not_rebuilt(lost, taking)}{alternative}")
        # The taker cannot tell that this was typed, so it would take a misfit as JSON data.
        if part.is_typed and part != taking.wanted and not originals:
            try:
                for each in _parts_at(data, taking.path):
                    rebuilder.rebuild(each, taking.wanted)
            except Unfit as problem:
                raise BadValue(f"{what} does not fit {taking.who}: {problem}") from None
    return Given(json, shape)


def _parts_at(data: Any, path: tuple[Step, ...]) -> Iterator[Any]:
    if not path:
        yield data
        return
    with suppress(LookupError, TypeError):  # which the taker reports
        for each in data if path[0] is EACH else [data[path[0]]]:
            yield from _parts_at(each, path[1:])


def flat_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """A run's parameters as JSON data."""
    return {name: _flat(value, f"The parameter {name!r}") for name, value in (params or {}).items()}


def _flat(value: Any, what: str) -> Any:
    if value is None or value is UNSET or type(value) in (str, int, float, bool):
        return value
    with suppress(RecursionError):  # `give` says what is wrong
        value = _with_dates_as_text(value)
    return decode(give(value, what).json)


def _with_dates_as_text(value: Any) -> Any:
    """With no zone's name, as a child run or a subscriber may read a parameter as ISO 8601."""
    if isinstance(value, Mapping):
        return {key: _with_dates_as_text(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return list(map(_with_dates_as_text, value))
    return value.isoformat() if isinstance(value, date) else value


def not_rebuilt(lost: Shape, taking: Taking) -> str:
    return (
        f"holds a {describe(lost)}, which {taking.who} would not get back, as no annotation names "
        "that type. Annotate that parameter."
    )


def lost_type(shape: Shape, wanted: Shape) -> Shape | None:
    """A part of a value that its taker would get as something else, without having asked for it."""
    if wanted.is_number and shape.kind == "typed" and issubclass(shape.cls, TEXT_TYPES):
        return shape
    if not (shape.is_typed or shape.choices) or wanted.kind in ("plain", "union"):
        return None
    if shape.choices:
        return next(filter(None, (lost_type(each, wanted) for each in shape.choices)), None)
    if shape.kind == "typed":
        if wanted.kind == "typed":
            is_base = shape.cls is not wanted.cls and wanted.cls in shape.cls.__mro__
            return shape if is_base and wanted.cls.__module__ not in ("pathlib", "numpy") else None
        return shape if wanted.kind == "any" and needs_annotation(shape) else None
    if wanted.kind == "any" and (shape.kind in ("set", "frozenset") or shape.type):
        return shape
    steps = shape.parts or [EACH]
    lost = (lost_type(shape.inside(step), wanted.inside(step)) for step in steps)
    return next(filter(None, lost), None)


def needs_annotation(shape: Shape) -> bool:
    """Tables describe themselves, and a numpy scalar is as good as its JSON data."""
    exempt = (*TABLE_TYPES, "numpy.generic")
    return any(library_type(each.cls) not in exempt for each in parts_beyond_json(shape))


def parts_beyond_json(shape: Shape, within: tuple[type, ...] = ()) -> Iterator[Shape]:
    """A tuple passes as JSON data, and so does an enum that is text or a whole number."""
    inner = shape.inner
    if shape.kind in ("set", "frozenset") or (shape.kind == "dict" and shape.type):
        yield replace(shape, type=None)
    elif shape.kind == "typed" and issubclass(shape.cls, tuple):
        inner = [] if shape.cls in within else list(fields_of(shape.cls).values())
    elif shape.kind == "typed" and not (
        issubclass(shape.cls, Enum) and issubclass(shape.cls, str | int)
    ):
        yield shape
    for each in inner:
        yield from parts_beyond_json(each, (*within, shape.cls))


def take(
    data: Any,
    what: str,
    wanted: Shape,
    given: Shape = ANY,
    host: TableHost | None = None,
    is_strict: bool = False,
) -> Any:
    """By the taker's annotation, `wanted`, or else the giver's."""
    has_references = host is None or host.has_references
    try:
        rebuilder = Rebuilder(partial(_load_table, host) if has_references else None, is_strict)
        return rebuilder.rebuild(data, wanted, given)
    except Unfit as problem:
        raise Misfit(f"{what} does not fit its annotation: {problem}") from None


def take_argument(data: Any, what: str, argument: Argument, host: TableHost) -> Any:
    """What was given as JSON data is not held to an annotation, which may be only a hint."""
    try:
        return take(data, what, argument.wanted, argument.given, host, argument.is_strict)
    except Misfit as problem:
        if argument.is_strict or not _is_same(data, take(data, what, ANY, argument.given, host)):
            raise
        print(f"{problem} It is passed as it is.")
        return data


def _is_same(value: Any, back: Any) -> bool:
    try:
        require_same(value, back)
    except Unfit:
        return False
    return True


def _load_table(host: TableHost | None, data: Any, type_name: str | None) -> Any:
    from headrace.values import tables

    return tables.load(data, type_name, host)


def note_on(shape: Shape) -> Any:
    """A shape as JSON data. It goes with a named value, as `get` has no annotation to go by."""
    if not shape.is_typed or library_type(shape.cls) in TABLE_TYPES:
        return None
    name = shape.type and shape.type.__name__
    if shape.kind == "typed":
        return f"numpy.{name}" if (library_type(shape.cls) or "").startswith("numpy") else name
    keys = shape.type and note_on(Shape("typed", shape.type))
    parts = [[step, note_on(each)] for step, each in shape.parts.items()]
    return [shape.kind, keys, note_on(shape.each or ANY), parts]


def shape_in(note: Any, what: str, names: Mapping[str, Any]) -> Shape:
    """A class of the user's is looked for only among `names`, and never imported."""
    if isinstance(note, list):
        kind, keys, each, parts = note
        read = partial(shape_in, what=what, names=names)
        return Shape(kind, read(keys).type, read(each), {step: read(it) for step, it in parts})
    if not isinstance(note, str):
        return ANY
    if note.startswith("numpy."):
        import numpy

        return shape_of(getattr(numpy, note.removeprefix("numpy."), None))
    cls = names[note] if is_typed_class(names.get(note)) else _BY_NAME.get(note)
    if cls is None:
        raise BadValue(
            f"{what} holds a {note}, which this task's file does not import by that name. "
            f"Import it, or say what to rebuild: get(task, key, {note})."
        )
    return Shape("typed", cls)
