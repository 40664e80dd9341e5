"""Turns an expression of the template language into a function of an event.

Jinja parses it, and each node of its tree becomes a closure. That is many times quicker than
rendering a template, and leaves no way to reach anything but the event and the listed operations.
"""

import inspect
from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from headrace_model import expression_operations as operations
from headrace_model.errors import BadValue, DefinitionError, suggest

Evaluate = Callable[[Any], Any]

_LONGEST = 2000
_DEEPEST = 50
# What each name reads of the event.
_ATTRIBUTES = {
    "data": "data",
    "id": "id",
    "partition": "partition",
    "key": "record_key",
    "headers": "headers",
}
_OTHER_SPELLINGS = {"null": "none", "value": "data", "event": "data", "body": "data"}
_ENVIRONMENT = Environment()


class Expression(NamedTuple):
    evaluate: Evaluate
    reads_data_fields: bool  # as in `data.status`
    reads_whole_data: bool  # as in `data is none`
    headers: frozenset[str]  # those that it names


class _Missing(BadValue):
    """A field that is not there. Only `default` and `is defined` get past it."""


def compile_expression(text: str, names: Collection[str] = _ATTRIBUTES) -> Expression:
    """Raises DefinitionError if it is wrong for any event, or uses a name not among `names`."""
    try:
        tree = _parse(text)
        evaluate = _Compiler(names).compile(tree)
    except DefinitionError as problem:
        raise DefinitionError(f"The expression {text!r:.200} is wrong. {problem}") from None
    parts = [tree, *tree.find_all(nodes.Node)]
    lookups = [part.node for part in parts if isinstance(part, nodes.Getattr | nodes.Getitem)]
    fields, uses = (sum(map(_is_data, each)) for each in (lookups, parts))
    headers = frozenset(filter(None, map(_header_named, parts)))
    return Expression(evaluate, fields > 0, uses > fields, headers)


def _header_named(node: nodes.Node) -> str | None:
    match node:
        case (
            nodes.Getitem(node=nodes.Name(name="headers"), arg=nodes.Const(value=name))
            | nodes.Call(
                node=nodes.Getattr(node=nodes.Name(name="headers")),
                args=[nodes.Const(value=name), *_],
            )
            | nodes.Compare(
                expr=nodes.Const(value=name), ops=[nodes.Operand(expr=nodes.Name(name="headers"))]
            )
        ):
            return str(name)
        case nodes.Getattr(node=nodes.Name(name="headers"), attr=name) if name != "get":
            return name
    return None


def _is_data(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "data"


def _parse(text: str) -> nodes.Node:
    if len(text) > _LONGEST:
        raise DefinitionError(f"It is longer than {_LONGEST:,} characters.")
    if text.lstrip().startswith("{{"):
        raise DefinitionError("Write it without the braces.")
    try:
        parser = Parser(_ENVIRONMENT, text, state="variable")
        tree = parser.parse_expression()
        if (left := parser.stream.current).type != "eof":
            parser.fail(f"unexpected {left.value!r}")
    except TemplateSyntaxError as problem:
        raise DefinitionError(
            f"Its syntax is that of a template: {problem.message}. "
            "Compare with ==, and combine with `and`, `or` and `not`."
        ) from None
    except RecursionError:
        raise _too_deep() from None
    _require_depth(tree, _DEEPEST)
    return tree


def _require_depth(node: nodes.Node, left: int) -> None:
    if not left:
        raise _too_deep()
    for child in node.iter_child_nodes():
        _require_depth(child, left - 1)


def _too_deep() -> DefinitionError:
    return DefinitionError("It is nested too deeply. For many choices, write `x in [a, b, c]`.")


class _Compiler:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def compile(self, node: nodes.Node) -> Evaluate:
        match node:
            case nodes.Const(value=value):
                return lambda _: value
            case nodes.Name(name=name):
                return self._name(name)
            case nodes.Getattr(node=owner, attr=field):
                return self._lookup(owner, nodes.Const(field))
            case nodes.Getitem(node=owner, arg=index):
                return self._lookup(owner, index)
            case nodes.Slice():
                bounds = (node.start, node.stop, node.step)
                return self._call(slice, *(each or nodes.Const(None) for each in bounds))
            case nodes.List(items=items):
                return self._call(lambda *values: list(values), *items)
            case nodes.Tuple(items=items):
                return self._call(lambda *values: values, *items)
            case nodes.Dict(items=pairs):
                both = (nodes.Tuple([pair.key, pair.value], "load") for pair in pairs)
                return self._call(lambda *entries: dict(entries), *both)
            case nodes.Concat(nodes=parts):
                return self._call(lambda *values: operations.join(values), *parts)
            case nodes.And() | nodes.Or():
                left, right = self.compile(node.left), self.compile(node.right)
                if isinstance(node, nodes.And):
                    return lambda event: left(event) and right(event)
                return lambda event: left(event) or right(event)
            case nodes.BinExpr(operator=sign) if sign in operations.OPERATORS:
                return self._call(operations.OPERATORS[sign], node.left, node.right)
            case nodes.UnaryExpr(operator=sign):
                return self._call(operations.SIGNS[sign], node.node)
            case nodes.Compare(expr=first, ops=[one]):
                return self._call(operations.COMPARISONS[one.op], first, one.expr)
            case nodes.Compare():
                return self._chain(node)
            case nodes.CondExpr(expr2=nodes.Expr() as otherwise):
                test, yes, no = map(self.compile, (node.test, node.expr1, otherwise))
                return lambda event: yes(event) if test(event) else no(event)
            case nodes.CondExpr():
                raise DefinitionError("Its `if` needs an `else`.")
            case nodes.Filter(node=nodes.Expr() as subject):
                return self._filter(node, subject)
            case nodes.Test(node=nodes.Expr() as subject):
                return self._test(node, subject)
            case nodes.Call(node=nodes.Getattr(node=owner, attr=name)):
                return self._apply("method", name, operations.METHODS, owner, node)
            case nodes.Call():
                raise DefinitionError("It cannot call a function. Use a filter, as in `x | int`.")
        raise DefinitionError("It cannot use **.")

    def _name(self, name: str) -> Evaluate:
        if name in self._names:
            return attrgetter(_ATTRIBUTES[name])
        if name in _ATTRIBUTES:
            raise DefinitionError(f"The events of this trigger have no `{name}`.")
        hint = suggest(_OTHER_SPELLINGS.get(name, name), [*self._names, "true", "false", "none"])
        raise DefinitionError(
            f"The name {name!r} is undefined. {hint} A field is written data.{name}, "
            "and text goes in quotes."
        )

    def _lookup(self, owner: nodes.Node, index: nodes.Node) -> Evaluate:
        get_owner, get_index, path = self.compile(owner), self.compile(index), _path(owner)

        def look_up(event: Any) -> Any:
            value, step = get_owner(event), get_index(event)
            try:
                # Never an attribute, so `data.items` is a field. A field of null is null.
                return None if value is None else value[step]
            except (LookupError, TypeError):
                raise _Missing(_describe_missing(path, value, step)) from None

        return look_up

    def _call(self, function: Callable[..., Any], *operands: nodes.Node) -> Evaluate:
        match getters := list(map(self.compile, operands)):
            case [only]:
                return lambda event: function(only(event))
            case [left, right]:
                return lambda event: function(left(event), right(event))
        return lambda event: function(*[get(event) for get in getters])

    def _chain(self, node: nodes.Compare) -> Evaluate:
        """Such as `1 < x < 5`."""
        first = self.compile(node.expr)
        links = [(operations.COMPARISONS[each.op], self.compile(each.expr)) for each in node.ops]

        def holds(event: Any) -> bool:
            left = first(event)
            for compare, get in links:
                right = get(event)
                if not compare(left, right):
                    return False
                left = right
            return True

        return holds

    def _filter(self, node: nodes.Filter, subject: nodes.Node) -> Evaluate:
        match node.name, node.args, node.kwargs:
            case "default", [fallback], []:
                return self._default(subject, fallback)
            case "default", [fallback, nodes.Const(value=True)], []:
                get, get_fallback = self._default(subject, fallback), self.compile(fallback)
                return lambda event: get(event) or get_fallback(event)
            case "default", _, _:
                raise DefinitionError("Write `default(value)`, or `default(value, true)`.")
            case "map", [], [nodes.Keyword(key="attribute", value=nodes.Const())]:
                path = str(node.kwargs[0].value.as_const())
                return self._call(lambda items: [_follow(each, path) for each in items], subject)
            case "map", _, _:
                raise DefinitionError("Write `map(attribute='name')`.")
        return self._apply("filter", node.name, operations.FILTERS, subject, node, "default", "map")

    def _default(self, subject: nodes.Node, fallback: nodes.Node) -> Evaluate:
        get, get_fallback = self.compile(subject), self.compile(fallback)

        def get_or_default(event: Any) -> Any:
            try:
                return get(event)
            except _Missing:
                return get_fallback(event)

        return get_or_default

    def _test(self, node: nodes.Test, subject: nodes.Node) -> Evaluate:
        if node.name not in ("defined", "undefined"):
            return self._apply("test", node.name, operations.TESTS, subject, node, "defined")
        get, wanted = self._default(subject, nodes.Const(_Missing)), node.name == "defined"
        return lambda event: (get(event) is not _Missing) == wanted

    def _apply(
        self,
        what: str,
        name: str,
        known: operations.Operations,
        subject: nodes.Node,
        call: nodes.Filter | nodes.Test | nodes.Call,
        *also_known: str,
    ) -> Evaluate:
        if name not in known:
            hint = suggest(name, [*known, *also_known])
            raise DefinitionError(f"An expression has no {what} {name!r}. {hint}")
        if call.kwargs or call.dyn_args or call.dyn_kwargs:
            raise DefinitionError(f"Give the arguments of {name!r} one by one, without names.")
        try:
            inspect.signature(known[name]).bind(subject, *call.args)
        except TypeError:
            raise DefinitionError(
                f"The {what} {name!r} does not take {len(call.args)} arguments in an expression."
            ) from None
        return self._call(known[name], subject, *call.args)


def _follow(item: Any, path: str) -> Any:
    for step in path.split("."):
        try:
            item = None if item is None else item[step]
        except (LookupError, TypeError):
            raise _Missing(_describe_missing("an item", item, step)) from None
    return item


def _path(node: nodes.Node) -> str:
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Getattr(node=owner, attr=field):
            return f"{_path(owner)}.{field}"
        case nodes.Getitem(node=owner, arg=nodes.Const(value=index)):
            return f"{_path(owner)}[{index!r}]"
    return "a value"


def _describe_missing(path: str, value: Any, step: Any) -> str:
    # A step may come from the event, and be of any size.
    shown = f"{step!r:.80}" if isinstance(step, str | int) else "of that kind"
    if isinstance(value, dict):
        return f"{path} has no field {shown}"
    what = "item" if isinstance(step, int) else "field"
    return f"{path} is {operations.kind_of(value)}, and has no {what} {shown}"
