"""What a kind is given to execute, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.authoring.builder import Code
from headrace.runtime import Context, Host
from headrace_events.work import Work
from headrace_model.bindings import Template, evaluate
from headrace_model.errors import BadValue
from headrace_model.spec import Task

if TYPE_CHECKING:
    from headrace.templating.rendering import Value


class Completion(NamedTuple):
    result: Any = None
    chosen: tuple[str, ...] | None = None
    poll_again_after: float | None = None
    # The result is a line of output, so a secret in it is masked and not refused.
    was_printed: bool = False


@dataclass
class Call:
    """It is also the source of the data that the task's bindings draw on."""

    task: Task
    context: Context
    code: Code | None  # for a kind that runs the user's Python
    work: Work
    host: Host

    def input(self, name: str, default: Any = None) -> Any:
        return evaluate(self.task.inputs[name], self) if name in self.task.inputs else default

    def param(self, name: str) -> Any:
        return self.context.params[name]

    def output(self, node: str, key: str | None) -> Any:
        upstream = self.work.upstream[node]
        if key is not None:
            return upstream.value_in(self.host.load(upstream.values), node, key)
        if upstream.error:
            raise BadValue(upstream.error)
        return self.host.load(upstream.result)

    def item(self, node: str, position: int) -> Any:
        return self.host.load(self.work.items[node][position])

    def render(self, template: Template) -> Any:
        from headrace.templating.rendering import evaluate_pieces

        return evaluate_pieces(self.pieces(template))

    def pieces(self, template: Template) -> list[str | Value]:
        from headrace.templating.rendering import render

        def look_up(name: str) -> Any:
            if name in template.names:
                return evaluate(template.names[name], self)
            if name == "tasks":
                return {
                    read: self.work.upstream[output.node].state.value
                    if read.endswith(".state")
                    else evaluate(output, self)
                    for read, output in template.tasks.items()
                }
            return (
                _Variables(self.host.variables()) if name == "var" else getattr(self.context, name)
            )

        return render(template.text, look_up)


class _Variables(dict[str, Any]):
    """Their names ignore case, as those set in the environment have none to go by."""

    def __missing__(self, name: str) -> Any:
        if name == name.lower():
            raise KeyError(name)
        return self[name.lower()]
