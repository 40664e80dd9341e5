"""A workflow's typed parameters, and the check of a run's values against them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, field

from headrace_model import limits
from headrace_model.errors import BadValue, suggest
from headrace_model.values import to_json
from headrace_model.zoned_times import parse_zoned, zoned_text

Kind = Literal["any", "json", "str", "int", "float", "bool", "date", "datetime", "list", "dict"]

_SCALARS: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool}
_CALENDAR: dict[str, Callable[[str], date]] = {
    "date": date.fromisoformat,
    "datetime": parse_zoned,
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_EXAMPLES = {
    "bool": "true or false",
    "date": "a date such as 2026-03-01",
    "datetime": "a time such as 2026-03-01T06:00:00Z",
    "dict": 'a JSON object such as {"a": 1}',
    "float": "a number",
    "int": "a whole number",
    "list": 'a JSON list such as ["a", "b"]',
    "str": "text",
}


class ParamType(Struct, frozen=True, omit_defaults=True):
    kind: Kind = "any"
    item: ParamType | None = None
    choices: tuple[Any, ...] = ()
    optional: bool = False

    def check(self, value: Any) -> Any:
        """The value as JSON data. Raises ValueError, saying what was expected."""
        if value is None and (self.optional or self.kind in ("any", "json")):
            return None
        with suppress(TypeError, ValueError, OverflowError):
            checked = self._convert(value)
            if not self.choices or checked in self.choices:
                return checked
        raise ValueError(f"must be {self._expected()}, not {value!r:.80}")

    def _convert(self, value: Any) -> Any:
        if self.kind in _CALENDAR:
            text = value.isoformat() if isinstance(value, date) else value
            moment = _CALENDAR[self.kind](text)
            return zoned_text(moment) if isinstance(moment, datetime) else moment.isoformat()
        if self.kind in _SCALARS:
            return msgspec.convert(value, _SCALARS[self.kind])
        item = self.item or ParamType()
        if self.kind == "list":
            return [item.check(entry) for entry in msgspec.convert(value, list)]
        if self.kind == "dict":
            return {key: item.check(entry) for key, entry in msgspec.convert(value, dict).items()}
        return value

    def _expected(self) -> str:
        if self.choices:
            return "one of " + ", ".join(map(repr, self.choices))
        if self.item and self.item.kind != "any":
            return f"a JSON {self.kind} whose items are each {self.item._expected()}"
        return _EXAMPLES[self.kind]

    def parse(self, text: str) -> Any:
        """The value that command-line text stands for; unreadable text is left to `check`."""
        if self.kind in ("str", "any"):
            return text
        if self.optional and text.lower() in ("", "null", "none"):
            return None
        try:
            if self.kind in ("int", "float"):
                return _SCALARS[self.kind](text)
            return _BOOLEANS[text.lower()] if self.kind == "bool" else msgspec.json.decode(text)
        except (KeyError, ValueError, msgspec.DecodeError):
            return text
        except RecursionError:
            raise BadValue(f"The parameter {text:.20}... is nested too deeply.") from None

    def revive(self, value: Any) -> Any:
        """What task code receives: the checked value, with dates as date objects again."""
        if value is None:
            return None
        if self.kind in _CALENDAR:
            return _CALENDAR[self.kind](value)
        if self.item and self.kind == "list":
            return [self.item.revive(entry) for entry in value]
        if self.item:
            return {key: self.item.revive(entry) for key, entry in value.items()}
        return value


class Parameter(Struct, frozen=True, omit_defaults=True):
    name: str
    type: ParamType
    default: Any = UNSET
    # Airflow only, for `dag_run.conf`: a dict of all that the run was given, declared or not.
    is_catch_all: bool = field(default=False, name="gathers")


def resolve_params(
    declared: Sequence[Parameter], given: Mapping[str, Any], owner: str = "The workflow"
) -> str:
    """A run's parameters as a JSON object: checked, and with defaults filled in."""
    names = [parameter.name for parameter in declared]
    if catch_all := next((each.name for each in declared if each.is_catch_all), None):
        given = _with_catch_all(catch_all, declared, given)
    for name in given:
        if name not in names:
            raise BadValue(f"{owner} has no parameter {name!r}. {suggest(name, names)}")
    values = {}
    for parameter in declared:
        name = parameter.name
        value = given.get(name, parameter.default)
        if value is UNSET:
            raise BadValue(f"The parameter {name!r} has no default, so it must be given.")
        try:
            values[name] = parameter.type.check(value)
        except ValueError as error:
            raise BadValue(f"The parameter {name!r} {error}.") from None
    return to_json(values, "The set of parameters", limits.PARAMS_BYTES).decode()


def _with_catch_all(
    name: str, declared: Sequence[Parameter], given: Mapping[str, Any]
) -> dict[str, Any]:
    defaults = {each.name: each.default for each in declared if each.name != name}
    whole = given.get(name, {})
    if not isinstance(whole, dict):
        raise BadValue(f"The parameter {name!r} must be {_EXAMPLES['dict']}, not {whole!r:.80}.")
    # If the dict is there too, a value at its default was filled in by an earlier check.
    whole = whole | {
        key: value
        for key, value in given.items()
        if key != name and value is not UNSET
        if name not in given or key in whole or value != defaults.get(key, UNSET)
    }
    return {key: value for key, value in whole.items() if key in defaults} | {name: whole}


def parse_params(declared: Sequence[Parameter], texts: Mapping[str, str]) -> dict[str, Any]:
    types = {parameter.name: parameter.type for parameter in declared}
    return {name: types.get(name, ParamType()).parse(text) for name, text in texts.items()}
