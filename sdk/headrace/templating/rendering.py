"""Renders a template with Jinja, to pieces and not to one string."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from jinja2 import Template as Compiled
from jinja2 import TemplateError, meta, nodes, pass_context

from headrace.templating.environment import Environment, TaskReads
from headrace.templating.pieces import Pieces, Value, as_text, value_of
from headrace_model.errors import BadValue

# Digits, so that a filter such as `upper` leaves the marks whole; random, so no value holds one.
_NONCE = f"\0{secrets.randbelow(10**18)}"
_MARK = re.compile(f"{_NONCE}-(\\d+)\0")
_VALUES = "\0values"


class _Captured(str):
    """Output of a macro or a `set` block. It becomes part of a value, so needs no mark."""


@pass_context
def _replace_with_mark(context: Any, data: Any) -> str:
    values: list[Value] = context[_VALUES]
    if isinstance(data, _Captured):
        return data
    if isinstance(data, Iterator):  # as filters such as `map` give
        data = list(data)
    if isinstance(data, str) and _NONCE in data:  # a recursive loop gives text with marks in it
        data = _MARK.sub(lambda mark: values[int(mark[1])].text, data)
    values.append(value_of(data))
    return f"{_NONCE}-{len(values) - 1}\0"


_ENVIRONMENT = Environment(finalize=_replace_with_mark)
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
