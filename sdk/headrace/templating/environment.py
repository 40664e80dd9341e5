"""The template language: Jinja's sandbox, strict about names."""

from datetime import date, timedelta
from typing import Any

from jinja2 import StrictUndefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from headrace_model.durations import parse_duration
from headrace_model.errors import BadValue

TASK_FIELDS = ("result", "values", "state")


class Identifier(str):
    """In SQL, the name of a table or a column, and not a value."""


class Environment(ImmutableSandboxedEnvironment):
    def __init__(self, **options: Any) -> None:
        # Bash's own ${#list[@]} would open a Jinja comment, so there are none.
        super().__init__(
            undefined=StrictUndefined,
            keep_trailing_newline=True,
            comment_start_string="\0{#",
            **options,
        )
        self.globals.update(timedelta=timedelta, duration=parse_duration, ds_add=_ds_add)
        self.filters["ds"] = lambda moment: _date_of(moment).isoformat()
        self.filters["identifier"] = _identifier
        self.policies["json.dumps_kwargs"] = {"default": str}

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Data comes first: params.items is the parameter, not the dict's method.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return None if obj is None else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        # What a skipped or failed task would have given is None, in whole or in part.
        return None if obj is None else super().getitem(obj, argument)


def _identifier(name: Any) -> Identifier:
    if name is None:
        raise ValueError("None cannot be an identifier")
    return Identifier(name)


def _date_of(moment: date | str) -> date:
    return date.fromisoformat(str(moment)[: len("2026-03-01")])


def _ds_add(day: date | str, days: int) -> str:
    return (_date_of(day) + timedelta(days=days)).isoformat()


def dotted(node: nodes.Node) -> list[str] | None:
    """The steps of `a.b["c"]`, if each is written out."""
    if isinstance(node, nodes.Name):
        return [node.name]
    if isinstance(node, nodes.Getattr) and (before := dotted(node.node)):
        return [*before, node.attr]
    if isinstance(node, nodes.Getitem) and (before := dotted(node.node)):
        step = node.arg.value if isinstance(node.arg, nodes.Const) else None
        return [*before, step] if isinstance(step, str) else None
    return None


class TaskReads(NodeTransformer):
    """Rewrites each `tasks.group.name.result` as one lookup, and lists them."""

    def __init__(self) -> None:
        self.found: list[str] = []

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        if node.name == "tasks":
            raise BadValue(
                "Name the task and what to read of it: tasks.NAME.result, tasks.NAME.values.KEY "
                "or tasks.NAME.state. The name cannot be computed."
            )
        return node

    def visit_Getattr(self, node: nodes.Expr) -> nodes.Node:
        steps = dotted(node) or []
        is_read = len(steps) > 2 and steps[0] == "tasks" and steps[-1] in TASK_FIELDS
        if not is_read or not set(steps[2:-1]).isdisjoint(TASK_FIELDS):
            return self.generic_visit(node)
        self.found.append(".".join(steps[1:]))
        lookup = nodes.Getitem(nodes.Name("tasks", "load"), nodes.Const(self.found[-1]), "load")
        return lookup.set_lineno(node.lineno)

    visit_Getitem = visit_Getattr

    def visit_FilterBlock(self, node: nodes.Node) -> nodes.Node:
        # Their output could not be told apart into what was written and what was substituted.
        raise BadValue("Templates have no {% filter %} or {% call %}. Use {{ value | filter }}.")

    visit_CallBlock = visit_FilterBlock
