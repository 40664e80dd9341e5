"""Finds what a template reads, so that it is waited for, shipped, and checked before a deploy."""

from collections.abc import Mapping

from jinja2 import TemplateSyntaxError, meta, nodes

from headrace.templating.environment import Environment, Identifier, TaskReads, dotted
from headrace.templating.pieces import JOINED, UNKNOWN, Pieces, Value, value_of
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
    "key",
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


class TemplateError(DefinitionError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line  # of the template


def analyse(text: str, names: Mapping[str, Binding], item: Binding | None) -> Template:
    reads = TaskReads()
    try:
        tree = _ENVIRONMENT.parse(text)
        used = meta.find_undeclared_variables(tree)
        reads.visit(tree)
    except TemplateSyntaxError as problem:
        raise TemplateError(
            f"The template {text!r:.60} is wrong on its line {problem.lineno}: {problem.message} "
            "To keep braces as they are, put them between {% raw %} and {% endraw %}.",
            problem.lineno,
        ) from None
    bound = dict(names)
    if item and "item" in used:
        bound.setdefault("item", item)
    known = {*CONTEXT_NAMES, "tasks", "var", *bound}
    for name in sorted(used - known):
        line = next(node.lineno for node in tree.find_all(nodes.Name) if node.name == name)
        raise TemplateError(
            f"The template name {name!r} is undefined. {suggest(name, known)}", line
        )
    # Listed only for the validator to check. The dot keeps them out of the template's reach.
    bound |= {f"params.{name}": Param(name) for name in _params_in(tree)}
    tasks = {}
    for read in reads.found:
        task, _, field = read.rpartition(".")
        tasks[read] = Output(task, None if field == "result" else ALL_VALUES)
    return Template(text, bound, tasks)


def predict_pieces(text: str) -> Pieces:
    """How a template will come out. If it has loops or conditions, nothing of that is known."""
    body = _ENVIRONMENT.parse(text).body
    if not all(isinstance(each, nodes.Output) for each in body):
        return [UNKNOWN]
    parts = (part for output in body for part in output.iter_child_nodes())
    return [_predict_piece(part) for part in parts] or [""]


def _predict_piece(part: nodes.Node) -> str | Value:
    if isinstance(part, nodes.TemplateData):
        return part.data
    filters = (part, *part.find_all(nodes.Filter))
    if any(isinstance(each, nodes.Filter) and each.name == "identifier" for each in filters):
        return value_of(Identifier("unknown"))
    return JOINED if isinstance(part, nodes.Filter) and part.name == "join" else UNKNOWN


def uses_secret(text: str) -> bool:
    return "secret" in meta.find_undeclared_variables(_ENVIRONMENT.parse(text))


def _params_in(tree: nodes.Template) -> list[str]:
    methods = [call.node for call in tree.find_all(nodes.Call)]
    return [
        steps[1]
        for node in tree.find_all((nodes.Getattr, nodes.Getitem))
        if (steps := dotted(node)) and len(steps) == 2 and steps[0] == "params"
        if not any(node is method for method in methods)
    ]
