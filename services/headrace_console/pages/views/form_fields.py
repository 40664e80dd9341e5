"""The form field for each typed parameter."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from headrace_console.pages.views.formatting import as_json
from headrace_model.params import Parameter, ParamType

_TYPE_NAMES = {
    "str": "text",
    "int": "whole number",
    "float": "number",
    "bool": "yes or no",
    "date": "date",
    "datetime": "time with its offset",
    "any": "JSON",
    "json": "JSON",
    "list": "JSON list",
    "dict": "JSON object",
}


class Field(NamedTuple):
    name: str
    control: str  # a parameter's kind, or else "choice" or "json"
    hint: str
    value: str
    is_required: bool
    is_optional: bool  # left empty, it is None
    choices: Sequence[tuple[str, str]]  # the JSON of each, and its label


def fields_of(declared: Sequence[Parameter], values: Mapping[str, Any]) -> list[Field]:
    return [_field(each, values.get(each.name, each.default)) for each in declared]


def _field(parameter: Parameter, value: Any) -> Field:
    type = parameter.type
    choices = type.choices or ((True, False) if type.kind == "bool" and type.optional else ())
    control: str = "json" if type.kind in ("list", "dict", "any") else type.kind
    control = "choice" if choices else control
    is_optional = type.optional or (type.kind in ("any", "json") and value is None)
    if control == "str" and value == "":  # or a form that nobody edited would change it
        is_optional = False
    is_text = control in ("str", "date", "datetime")
    return Field(
        parameter.name,
        control,
        _describe(type) + ", optional" * is_optional,
        value="" if value is UNSET or value is None else str(value) if is_text else as_json(value),
        is_required=not is_optional and control != "bool" and (control != "str" or value is UNSET),
        is_optional=is_optional,
        choices=[(as_json(choice), str(choice)) for choice in choices],
    )


def _describe(type: ParamType) -> str:
    if type.choices:
        return "choice"
    has_items = type.item and type.item.kind != "any"
    return _TYPE_NAMES[type.kind] + (
        f" of {_describe(type.item)}" if type.item and has_items else ""
    )
