"""What a kind is given to execute, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.execution.context import Context, Host
from headrace.templating.pieces import Pieces, as_text, evaluate_pieces, joined, value_of
from headrace.values.flow import TaskTypes
from headrace.values.passing import Argument, take_argument
from headrace.values.shapes import ANY
from headrace_events.messages.work import Checkpoint, Work
from headrace_model.bindings import Binding, List, Literal, Template, evaluate
from headrace_model.errors import BadValue
from headrace_model.spec import Approval, ChildRun, Task

if TYPE_CHECKING:
    from concurrent.futures import Future

Arguments = tuple[list[Any], dict[str, Any]]


class Code(NamedTuple):
    """The parts of a node that a spec cannot hold. A worker finds them by loading the file."""

    function: Callable[..., Any]
    retry_on: tuple[type[BaseException], ...] | None = None
    types: TaskTypes | None = None


class Completion(NamedTuple):
    result: Any = None
    chosen: tuple[str, ...] | None = None
    poll_again_after: float | None = None
    # The result is a line of output, so a secret in it is masked and not refused.
    was_printed: bool = False
    # Why the result can be shown but not used. A task that takes it fails with this.
    result_error: str | None = None
    wait: ChildRun | Approval | None = None  # Airflow only: the task is polled again after it
    checkpoint: Checkpoint | None = None


@dataclass
class ClassifiedFailure(Exception):
    """A failure of the user's code on whose retry the kind has already decided."""

    error: BaseException
    advice: str | None = None
    retryable: bool = True
    again_after: float | None = None


@dataclass
class Call:
    """One attempt of a task. Its inputs' bindings are evaluated against it too."""

    task: Task
    context: Context
    code: Code | None  # for a kind that runs the user's Python
    work: Work
    host: Host
    deferred_state: bytes | None = None  # what the attempt saved when it last deferred
    # Set only in a shared worker. Its result ends the wait, and is True if it will not resume.
    stop_deferral: Future[bool] | None = None

    def input(self, name: str, default: Any = None) -> Any:
        return evaluate(self.task.inputs[name], self) if name in self.task.inputs else default

    def json_arguments(self) -> Arguments:
        return self.input("args", []), self.input("kwargs", {})

    def python_arguments(self, json: Arguments) -> Arguments:
        """With their typed values rebuilt."""
        args, kwargs = json
        types = self.code.types if self.code else None
        if not (self.host.has_references or (types and types.takes_typed)):
            return args, kwargs

        def rebuilt(place: int | str, data: Any) -> Any:
            unknown = Argument(str(place), ANY, ANY)
            argument = types.arguments.get(place, unknown) if types else unknown
            what = f"The argument {argument.name!r} of {self.context.task!r}"
            return take_argument(data, what, argument, self.host)

        return (
            [rebuilt(*each) for each in enumerate(args)],
            {key: rebuilt(key, data) for key, data in kwargs.items()},
        )

    def text(self, name: str) -> str:
        """An input as text. One that was not given is empty."""
        return joined(self.pieces_of(name))

    def environment(self) -> dict[str, str]:
        """The input `env`, with its values as text."""
        return {name: as_text(value) for name, value in self.input("env", {}).items()}

    def pieces_of(self, name: str) -> Pieces:
        """An input, with what its author wrote kept apart from the values in it."""
        return self._pieces_of(self.task.inputs[name]) if name in self.task.inputs else []

    def pieces_of_each(self, name: str) -> list[Pieces]:
        """The same for an input that is one thing or a list. A value that is a list is spread."""
        binding = self.task.inputs.get(name, List(()))
        each: list[Pieces] = []
        for pieces in map(
            self._pieces_of, binding.items if isinstance(binding, List) else [binding]
        ):
            if len(pieces) == 1 and isinstance(data := getattr(pieces[0], "data", None), list):
                each += ([value_of(item)] for item in data)
            else:
                each.append(pieces)
        return each

    def arguments(self, name: str) -> list[Pieces]:
        """A command: a list of arguments, or text to split as a shell would."""
        from headrace.templating.arguments import split_arguments

        each = self.pieces_of_each(name)
        is_text = len(each) == 1 and not isinstance(self.task.inputs[name], List)
        return split_arguments(each[0]) if is_text else each

    def not_yet(self, why: str) -> Completion:
        """For a sensor: give up the slot until the next poll."""
        print(f"Not yet. {why}")
        return Completion(poll_again_after=self.task.config["every"])

    def _pieces_of(self, binding: Binding) -> Pieces:
        if isinstance(binding, Template):
            return self.pieces(binding)
        data = evaluate(binding, self)
        return [data if isinstance(binding, Literal) and isinstance(data, str) else value_of(data)]

    def param(self, name: str) -> Any:
        return self.context.stored_params[name]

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
        return evaluate_pieces(self.pieces(template))

    def pieces(self, template: Template) -> Pieces:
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

        return render(template.text, look_up, own=template.names)


class _Variables(dict[str, Any]):
    """Their names ignore case, as those set in the environment have none to go by."""

    def __missing__(self, name: str) -> Any:
        if name == name.lower():
            raise KeyError(name)
        return self[name.lower()]
