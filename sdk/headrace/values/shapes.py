"""One description for what an annotation promises and for what a value turned out to be."""

from __future__ import annotations

import dataclasses
import inspect
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, get_args, get_origin
from uuid import UUID

from msgspec import Struct

Kind = Literal["any", "plain", "typed", "union", "list", "tuple", "set", "frozenset", "dict"]
Step = str | int | None
EACH: Step = None  # stands for every item of a list

SEQUENCES: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
TEXT_TYPES = (date, time, timedelta, Decimal, UUID, PurePath, bytes, bytearray)  # text in JSON
_PLAIN = (str, int, float, bool, type(None))
_KINDS: dict[Any, Kind] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence), "list"),
    **dict.fromkeys((abc.Collection, abc.Iterable), "list"),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), "set"),
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), "dict"),
    tuple: "tuple",
    frozenset: "frozenset",
}
TABLE_TYPES = (
    *("pandas.DataFrame", "pandas.Series", "polars.DataFrame", "polars.Series"),
    "pyarrow.Table",
)
_LIBRARY_TYPES = (*TABLE_TYPES, "numpy.ndarray", "numpy.generic", "pydantic.BaseModel")
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)


class Source(NamedTuple):
    """Where in a graph a value comes from. A literal has no node."""

    node: str | None
    key: str | None = None
    path: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Shape:
    kind: Kind = "any"
    type: Any = None  # of a plain or typed value, or of a dict's keys if they are not text
    each: Shape | None = None
    parts: Mapping[Any, Shape] = field(default_factory=dict)  # by index or key; a union's members
    source: Source | None = field(default=None, compare=False)
    # For the item of a map over a written list: what it may be.
    choices: tuple[Shape, ...] = field(default=(), compare=False)
    is_typed: bool = field(init=False, compare=False)  # it differs from its JSON data

    def __post_init__(self) -> None:
        is_typed = (
            self.kind in ("typed", "tuple", "set", "frozenset")
            or (self.kind == "dict" and self.type is not None)
            or any(each.is_typed for each in self.inner)
        )
        object.__setattr__(self, "is_typed", is_typed)

    @property
    def inner(self) -> list[Shape]:
        return [*self.parts.values(), *filter(None, [self.each])]

    @property
    def cls(self) -> Any:
        return get_origin(self.type) or self.type

    @property
    def is_number(self) -> bool:
        if self.kind == "union":
            return all(each.is_number for each in self.inner)
        return self.kind == "plain" and self.type in (int, float)

    def inside(self, step: Step) -> Shape:
        """The shape of one item or field."""
        if self.kind == "typed":
            return fields_of(self.cls).get(step, PLAIN)
        if self.kind in ("plain", "union"):
            return PLAIN if self.kind == "plain" else ANY
        if step is EACH and self.parts:
            return one_of(tuple(self.parts.values()))
        if isinstance(step, int) and step < 0:
            step += len(self.parts)
        return self.parts.get(step) or self.each or ANY

    def at(self, *path: Step) -> Shape:
        """The same, keeping track of where it comes from."""
        shape = self
        for step in path:
            if shape.choices:
                shape = one_of(tuple(each.at(step) for each in shape.choices))
            elif source := shape.source:
                source = source._replace(path=(*source.path, step))
                inside = shape.inside(step)
                choices = tuple(replace(each, source=source) for each in inside.choices)
                shape = replace(inside, source=source, choices=choices)
            else:
                shape = shape.inside(step)
        return shape


ANY, PLAIN = Shape(), Shape("plain")


def one_of(choices: tuple[Shape, ...]) -> Shape:
    is_uniform = all(each == choices[0] for each in choices)
    return replace(choices[0] if is_uniform else ANY, choices=choices)


def library_type(cls: object) -> str | None:
    """Which of the libraries' types a class is or extends. It imports none of them."""
    for name in _LIBRARY_TYPES if isinstance(cls, type) else ():
        library, _, attribute = name.partition(".")
        base = getattr(sys.modules.get(library), attribute, None)
        if isinstance(base, type) and base in cls.__mro__:  # type: ignore[attr-defined]
            return name
    return None


def field_names(cls: type) -> tuple[str, ...] | None:
    """Those of a record, or None for any other class."""
    if dataclasses.is_dataclass(cls):
        return tuple(each.name for each in dataclasses.fields(cls))
    if issubclass(cls, Struct):
        return cls.__struct_fields__
    if library_type(cls) == "pydantic.BaseModel":
        return tuple(cls.model_fields)  # type: ignore[attr-defined]
    if attributes := getattr(cls, "__attrs_attrs__", None):
        return tuple(each.name for each in attributes)
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


def is_typed_class(cls: object) -> bool:
    if not isinstance(cls, type):
        return False
    return bool(
        issubclass(cls, (*TEXT_TYPES, Enum)) or library_type(cls) or field_names(cls) is not None
    )


@cache
def fields_of(cls: type) -> dict[Step, Shape]:
    """By the name or index that each has in JSON."""
    names: Any = field_names(cls) or ()
    if library_type(cls) == "pydantic.BaseModel":
        fields = cls.model_fields  # type: ignore[attr-defined]
        return {each.alias or name: shape_of(each.annotation) for name, each in fields.items()}
    hints = _hints_of(cls) if names else {}
    is_array = issubclass(cls, tuple) or (
        issubclass(cls, Struct) and cls.__struct_config__.array_like
    )
    steps = range(len(names)) if is_array else getattr(cls, "__struct_encode_fields__", names)
    return {step: shape_of(hints.get(name, Any)) for step, name in zip(steps, names, strict=True)}


def _hints_of(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls)
    except Exception:  # it names what is imported only for type checkers
        return {}


def shape_of(annotation: Any, within: tuple[Any, ...] = ()) -> Shape:
    """An annotation that Headrace cannot rebuild says nothing, as if there were none."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if any(annotation is each for each in within):
        return ANY

    def inner(each: Any) -> Shape:
        return shape_of(each, (*within, annotation))

    if origin in _WRAPPERS:
        return inner(arguments[0])
    if isinstance(annotation, typing.NewType):
        return inner(annotation.__supertype__)
    if type(origin).__name__ == "TypeAliasType":
        return inner(origin.__value__[arguments] if arguments else origin.__value__)
    if origin in (typing.Union, types.UnionType):
        members = [inner(each) for each in arguments if each is not type(None)]
        return members[0] if len(members) == 1 else Shape("union", parts=dict(enumerate(members)))
    if origin is Literal:
        return inner(typing.Union[tuple(map(type, arguments))])  # noqa: UP007
    if annotation is None or origin in _PLAIN:
        return Shape("plain", annotation or type(None))
    if typing.is_typeddict(origin):
        return Shape("dict", parts={key: inner(each) for key, each in _hints_of(origin).items()})
    match _KINDS.get(origin) if isinstance(origin, type) else None, arguments:
        case None, _:
            return Shape("typed", annotation) if is_typed_class(origin) else ANY
        case "dict", [key, value]:
            keys = inner(key)
            is_converted = keys.kind == "typed" or keys.type in (int, float)
            return Shape("dict", keys.type if is_converted else None, inner(value))
        case "tuple", [*items] if ... not in items:
            return Shape("tuple", parts=dict(enumerate(map(inner, items))))
        case kind, _:
            return Shape(kind or "any", each=inner(arguments[0]) if arguments else None)
    raise AssertionError


def annotations_of(function: Callable[..., Any]) -> dict[str, Shape]:
    """By parameter, and "return". Each is resolved alone, as any one may be unresolvable."""
    shapes = {}
    with suppress(TypeError, ValueError):  # a built-in that does not say
        signature = inspect.signature(function)
        written = {name: each.annotation for name, each in signature.parameters.items()}
        for name, annotation in (written | {"return": signature.return_annotation}).items():
            if annotation is not inspect.Parameter.empty:
                with suppress(Exception):
                    holder = types.SimpleNamespace(__annotations__={name: annotation})
                    hints = typing.get_type_hints(holder, names_around(function))
                    shapes[name] = shape_of(hints[name])
    return shapes


def names_around(function: Any) -> dict[str, Any]:
    """The variables of the module in which it is written."""
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(function, "__module__", ""))
    return getattr(function, "__globals__", None) or getattr(module, "__dict__", {})


def describe(shape: Shape) -> str:
    """As an annotation."""
    if shape.kind in ("any", "plain", "typed"):
        return "None" if shape.type is type(None) else getattr(shape.cls, "__name__", "Any")
    if shape.kind == "union":
        return " | ".join(map(describe, shape.inner))
    inner = list(map(describe, shape.inner))
    if shape.kind != "tuple":
        inner = inner[:1] if len(set(inner)) == 1 else []
    if inner and shape.kind == "dict":
        inner.insert(0, (shape.cls or str).__name__)
    if shape.kind == "tuple" and shape.each:
        inner.append("...")
    return f"{shape.kind}[{', '.join(inner[:8])}]" if inner else shape.kind
