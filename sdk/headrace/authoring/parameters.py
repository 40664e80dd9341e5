"""Parameters: a workflow's, read off its function's signature, and an approval's."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime
from enum import Enum, Flag
from typing import Any, Literal

from msgspec import UNSET
from msgspec.structs import replace

from headrace.values.passing import flat_params
from headrace.values.shapes import TEXT_TYPES, is_typed_class
from headrace_model.errors import DefinitionError
from headrace_model.params import Kind, Parameter, ParamType
from headrace_model.values import to_json

_KINDS: dict[Any, Kind] = {
    Any: "any",
    bool: "bool",
    date: "date",
    datetime: "datetime",
    dict: "dict",
    float: "float",
    int: "int",
    list: "list",
    Mapping: "dict",
    Sequence: "list",
    str: "str",
}


def parameters_of(fn: Callable[..., Any]) -> tuple[Parameter, ...]:
    return tuple(map(_parameter, inspect.signature(fn, eval_str=True).parameters.values()))


def form_of(declared: object) -> tuple[Parameter, ...]:
    """From a dataclass, or a dict of names and types. One that may be None need not be given."""
    defaults = {}
    if isinstance(declared, type) and is_dataclass(declared):
        hints, own = typing.get_type_hints(declared), [it for it in fields(declared) if it.init]
        defaults = {it.name: it.default for it in own if it.default is not MISSING}
        defaults |= {it.name: it.default_factory() for it in own if callable(it.default_factory)}
        declared = {it.name: hints[it.name] for it in own}
    if not isinstance(declared, Mapping | None):
        raise DefinitionError("`params` must be a dataclass, or a dict such as {'amount': float}.")
    form = []
    for name, annotation in (declared or {}).items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise DefinitionError(f"{name!r} cannot name a parameter. Use letters, digits and _.")
        unset = None if _type_of(annotation, name).optional else inspect.Parameter.empty
        form.append(_checked(name, annotation, defaults.get(name, unset)))
    return tuple(form)


def _parameter(declared: inspect.Parameter) -> Parameter:
    name, default = declared.name, declared.default
    if declared.kind not in (declared.POSITIONAL_OR_KEYWORD, declared.KEYWORD_ONLY):
        raise DefinitionError(
            f"A workflow's parameters are given by name, so {declared} cannot be."
        )
    annotation = declared.annotation
    if annotation is declared.empty:
        annotation = Any if default in (None, declared.empty) else type(default)
    return _checked(name, annotation, default)


def _checked(name: str, annotation: Any, default: Any) -> Parameter:
    param_type = _type_of(annotation, name)
    if default is inspect.Parameter.empty:
        return Parameter(name, param_type, UNSET)
    if default is None:
        param_type = replace(param_type, optional=True)
    try:
        default = param_type.check(flat_params({name: default})[name])
    except ValueError as problem:
        raise DefinitionError(f"The default of the parameter {name!r} {problem}.") from None
    to_json(default, f"The default of the parameter {name!r}")
    return Parameter(name, param_type, default)


def _type_of(annotation: Any, name: str) -> ParamType:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_of(arguments[0], name)
    if origin in (typing.Union, types.UnionType):
        others = [each for each in arguments if each is not type(None)]
        if len(others) == 1:
            return replace(_type_of(others[0], name), optional=True)
    elif origin is Literal and len({type(each) for each in arguments}) == 1:
        return replace(_type_of(type(arguments[0]), name), choices=arguments)
    elif origin in _KINDS:
        return ParamType(_KINDS[origin], _type_of(arguments[-1], name) if arguments else None)
    elif origin in (tuple, set, frozenset):
        return ParamType("list")
    elif isinstance(origin, type) and issubclass(origin, Enum):
        kinds = {_KINDS.get(type(each.value), "json") for each in origin}
        choices = () if issubclass(origin, Flag) else tuple(each.value for each in origin)
        if len(kinds) == 1 and kinds <= {"str", "int"}:
            return ParamType(kinds.pop(), choices=choices)
    elif is_typed_class(origin):
        if issubclass(origin, TEXT_TYPES):
            return ParamType("str")
        return ParamType("dict" if is_dataclass(origin) else "json")
    raise DefinitionError(
        f"The parameter {name!r} cannot be of type {inspect.formatannotation(annotation)}. Use "
        "str, int, float, bool, a typed value such as a date or a dataclass, Literal[...], a list "
        "or dict of those, or X | None."
    )
