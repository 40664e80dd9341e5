"""Finds what a template reads, so that it is waited for, shipped, and checked before a deploy."""

from collections.abc import Mapping

from jinja2 import TemplateSyntaxError, meta, nodes

from headrace.templating.environment import Environment, TaskReads, dotted
from headrace_model.bindings import ALL_VALUES, Binding, Output, Param, Template
from headrace_model.errors import DefinitionError, suggest

CONTEXT_NAMES = (
    "attempt",
    "code_dir",
    "data_interval",
    "ds",
    "events",
    "files",
    "idempotency_key",
    "logical_time",
    "params",
    "partition",
    "previous",
    "run_id",
    "secret",
    "task",
    "work_dir",
    "workflow",
)
_ENVIRONMENT = Environment()


def analyse(text: str, names: Mapping[str, Binding], item: Binding | None) -> Template:
    reads = TaskReads()
    try:
        tree = _ENVIRONMENT.parse(text)
        used = meta.find_undeclared_variables(tree)
        reads.visit(tree)
    except TemplateSyntaxError as problem:
        raise DefinitionError(
            f"The template {text!r:.60} is wrong on its line {problem.lineno}: {problem.message} "
            "To keep braces as they are, put them between {% raw %} and {% endraw %}."
        ) from None
    bound = dict(names)
    if item and "item" in used:
        bound.setdefault("item", item)
    known = {*CONTEXT_NAMES, "tasks", "var", *bound}
    for name in sorted(used - known):
        raise DefinitionError(f"The template name {name!r} is undefined. {suggest(name, known)}")
    # Listed only for the validator to check. The dot keeps them out of the template's reach.
    bound |= {f"params.{name}": Param(name) for name in _params_in(tree)}
    tasks = {}
    for read in reads.found:
        task, _, field = read.rpartition(".")
        tasks[read] = Output(task, None if field == "result" else ALL_VALUES)
    return Template(text, bound, tasks)


def _params_in(tree: nodes.Template) -> list[str]:
    methods = [call.node for call in tree.find_all(nodes.Call)]
    return [
        steps[1]
        for node in tree.find_all((nodes.Getattr, nodes.Getitem))
        if (steps := dotted(node)) and len(steps) == 2 and steps[0] == "params"
        if not any(node is method for method in methods)
    ]
