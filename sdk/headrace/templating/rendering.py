"""Renders a template to pieces, keeping what was written apart from what was substituted."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias

import msgspec
from jinja2 import Template as Compiled
from jinja2 import TemplateError, Undefined, meta, nodes, pass_context

from headrace.templating.environment import Environment, TaskReads
from headrace_model.errors import BadValue

# Digits, so that a filter such as `upper` leaves the marks whole; random, so no value holds one.
_NONCE = f"\0{secrets.randbelow(10**18)}"
_MARK = re.compile(f"{_NONCE}-(\\d+)\0")
_VALUES = "\0values"


class Value(NamedTuple):
    """The value of one `{{ }}`. It is never parsed again, as template or as shell."""

    data: Any
    text: str


Pieces: TypeAlias = list[str | Value]
UNKNOWN = Value(None, "unknown")  # at load time, what only a run can tell
JOINED = Value(None, "joined")  # the same, if it ends in the `join` filter


def value_of(data: Any) -> Value:
    return Value(data, as_text(data))


def joined(pieces: Pieces) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def as_text(data: Any) -> str:
    """Text is itself, a time is ISO 8601, and all else is JSON."""
    if isinstance(data, date):
        return data.isoformat()
    if isinstance(data, str | PurePath):
        return str(data)
    return msgspec.json.encode(data, enc_hook=_as_json).decode()


def _as_json(data: Any) -> Any:
    if isinstance(data, Undefined):
        data._fail_with_undefined_error()
    if callable(data):
        raise TypeError(f"{getattr(data, '__name__', 'it')!r} is a function, not a value")
    return list(data) if hasattr(data, "__iter__") else str(data)


class _Captured(str):
    """Output of a macro or a `set` block. It becomes part of a value, so needs no mark."""


@pass_context
def _set_aside(context: Any, data: Any) -> str:
    values: list[Value] = context[_VALUES]
    if isinstance(data, _Captured):
        return data
    if isinstance(data, Iterator):  # as filters such as `map` give
        data = list(data)
    if isinstance(data, str) and _NONCE in data:  # a recursive loop gives text with marks in it
        data = _MARK.sub(lambda mark: values[int(mark[1])].text, data)
    values.append(value_of(data))
    return f"{_NONCE}-{len(values) - 1}\0"


_ENVIRONMENT = Environment(finalize=_set_aside)
_ENVIRONMENT.filters["\0captured"] = lambda data: _Captured(as_text(data))


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[Compiled, set[str]]:
    tree = _ENVIRONMENT.parse(text)
    names = meta.find_undeclared_variables(tree)
    for block in tree.find_all((nodes.Macro, nodes.AssignBlock)):
        for output in list(block.find_all(nodes.Output)):
            output.nodes = [nodes.Filter(n, "\0captured", [], [], None, None) for n in output.nodes]
    return _ENVIRONMENT.from_string(TaskReads().visit(tree)), names


def render(text: str, look_up: Callable[[str], Any], own: Iterable[str] = ()) -> Pieces:
    """`look_up` is asked only for the names that the template uses.

    Its `own` names hide Jinja's and ours, such as `namespace` and `duration`.
    """
    values: list[Value] = []
    try:
        template, names = _compile(text)
        known = {name: look_up(name) for name in names | (_ENVIRONMENT.globals.keys() & own)}
        rendered = template.render({**known, _VALUES: values})
    except (TemplateError, TypeError, ValueError, ArithmeticError, AttributeError) as problem:
        raise BadValue(f"The template {text!r:.60} cannot be rendered: {problem}.") from None
    parts = _MARK.split(rendered)
    return [values[int(part)] if n % 2 else part for n, part in enumerate(parts) if part]


def evaluate_pieces(pieces: Pieces) -> Any:
    """A template that is one `{{ }}` and nothing else keeps the type of its value."""
    if len(pieces) == 1 and isinstance(pieces[0], Value):
        data, text = pieces[0]
        return text if isinstance(data, date | PurePath) else data
    return joined(pieces)
