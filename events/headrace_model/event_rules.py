"""Evaluates a trigger's `.where`, `.key_by` and `.params` on one event."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.expression_operations import FILTERS, kind_of
from headrace_model.params import Parameter, ParamType
from headrace_model.triggers import Rules, Topic
from headrace_model.values import to_json

if TYPE_CHECKING:
    from headrace_model.expressions import Expression

_FAILURES = (BadValue, ArithmeticError, LookupError, RecursionError, TypeError, ValueError)
# Line breaks are allowed. A tab is not, as it ends a key in the name of a stored row.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_EXACT_FLOATS_BELOW = 2**53
_CONVERTING_FILTERS = {"str": "string", "int": "int", "float": "float", "date": "ds"}


class EventFields(Protocol):
    """An expression also reads its `id`, `partition`, `record_key` and `headers`."""

    @property
    def kind(self) -> str: ...
    @property
    def data(self) -> Any: ...


class Evaluator:
    """Each method raises BadValue, naming the expression and the cause, if the event is bad."""

    def __init__(self, rules: Rules | None) -> None:
        self._rules = rules = rules or Rules()
        self._filters = [(text, _compiled(text)) for text in rules.where]
        self._key = _compiled(rules.key).evaluate if rules.key else None
        self._params = [(name, text, _compiled(text).evaluate) for name, text in rules.params]

    def takes(self, event: EventFields) -> bool:
        is_tombstone = event.data is None and event.kind == Topic.event_kind
        for text, (evaluate, reads_fields, reads_whole, _) in self._filters:
            # A tombstone has no fields, so a filter takes one only if it asks: `data is none`.
            if is_tombstone and reads_fields and not reads_whole:
                return False
            try:
                if not evaluate(event):
                    return False
            except _FAILURES as problem:
                if is_tombstone and reads_whole:
                    return False
                raise _failure(f"where({text!r})", problem, None) from None
        return True

    def key_of(self, event: EventFields) -> str | None:
        try:
            return key_text(self._key(event)) if self._key else None
        except _FAILURES as problem:
            raise _failure(f"key_by({self._rules.key!r})", problem, event) from None

    def params_of(self, event: EventFields, declared: Sequence[Parameter]) -> dict[str, Any]:
        values = {}
        for name, text, evaluate in self._params:
            try:
                values[name] = _checked(name, evaluate(event), declared)
            except _FAILURES as problem:
                raise _failure(f"params({name}={text!r})", problem, event) from None
        if len(values) > 1:
            to_json(values, "The set of parameters", limits.PARAMS_BYTES)
        return values


def given_key(value: object) -> str | None:
    """The key that a person gives to start or to find a run, if any."""
    try:
        return None if value is None else key_text(value)
    except BadValue as problem:
        raise BadValue(f"The key cannot be used: {problem}.") from None


def key_text(value: object) -> str:
    """A key is text, so that 42, 42.0 and "42" are the same key."""
    if isinstance(value, str):
        text = value
    elif isinstance(value, int):
        text = str(value).lower()  # true and false as in JSON
    elif isinstance(value, float):
        text = str(int(value) if value.is_integer() and abs(value) < _EXACT_FLOATS_BELOW else value)
    else:
        raise BadValue(f"a key must be text or a number, not {kind_of(value)}")
    if not 0 < len(text) <= limits.KEY_LENGTH:
        raise BadValue(f"a key must have 1 to {limits.KEY_LENGTH:,} characters, not {len(text):,}")
    if not text.isprintable() and _CONTROL_CHARACTER.search(text):
        raise BadValue(f"the key {text!r:.80} has a control character")
    return text


def _checked(name: str, value: Any, declared: Sequence[Parameter]) -> Any:
    to_json(value, "Its value", limits.PARAMS_BYTES)
    for parameter in declared:
        if parameter.name == name:
            try:
                return parameter.type.check(value)
            except ValueError as error:
                hint = _conversion_hint(value, parameter.type)
                raise BadValue(f"the parameter {error}{hint}") from None
    return value


def _conversion_hint(value: Any, wanted: ParamType) -> str:
    if name := _CONVERTING_FILTERS.get(wanted.kind):
        with suppress(*_FAILURES):
            wanted.check(FILTERS[name](value))
            return f". To convert it, add `| {name}`"
    return ""


@lru_cache(maxsize=4096)
def _compiled(text: str) -> "Expression":
    # It imports Jinja, which a service needs only once a workflow has an expression.
    from headrace_model.expressions import compile_expression

    return compile_expression(text)


def _failure(rule: str, problem: Exception, event: EventFields | None) -> BadValue:
    message = f"{rule} failed: {str(problem).rstrip('.'):.300}."
    if event and event.data is None and event.kind == Topic.event_kind:
        message += " The record is a tombstone. To pass over those, add .where('data is not none')."
    return BadValue(message)
