"""Nodes that wait with no runner: for another run, an event, a person or time to pass."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.authoring.add_task import add_node
from headrace.authoring.builder import current_builder
from headrace.authoring.checks import boolean, option
from headrace.authoring.listening import listened_leaves
from headrace.authoring.parameters import form_of
from headrace.authoring.placeholders import NodeHandle, to_binding
from headrace.authoring.triggers import Trigger, workflow_name
from headrace.authoring.workflows import WorkflowFunction
from headrace.values.shapes import names_around
from headrace_model.bindings import Binding, Item, Literal, Output, Param
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import BadValue, DefinitionError
from headrace_model.event_rules import key_text
from headrace_model.spec import Approval, ChildRun, EventWait, PartnerRun, Sleep


def run_workflow(
    workflow: Any,
    params: Mapping[str, Any] | None = None,
    wait: bool = True,
    name: str | None = None,
    **options: Any,
) -> Any:
    """Start a run of another workflow, with this one's logical time, key and partition."""
    builder, child = current_builder("run_workflow"), workflow_name(workflow)
    option("wait", wait, boolean)
    for key, value in (params or {}).items():
        if isinstance(value, str) and "{{" in value:
            raise DefinitionError(
                f"The parameter {key!r} cannot be a template. Pass a parameter or a task's result "
                "itself. The child has the same logical time, so it can read its own {{ ds }}."
            )
    bound = {key: to_binding(v, f"The parameter {key!r}") for key, v in (params or {}).items()}
    if bound and (found := _in_sight(workflow, builder.flow.body)):
        builder.flow.add_child(child, found.function, bound)
    body = ChildRun(child, bound, wait)
    return NodeHandle(add_node(builder, body, f"run_{child}", name, options))


def _in_sight(workflow: Any, body: Any) -> WorkflowFunction | None:
    """One that is only named is looked for among the variables of the file that names it."""
    candidates = (workflow, *names_around(body).values())
    workflows = (each for each in candidates if type(each) is WorkflowFunction)
    return next((each for each in workflows if each.name == workflow_name(workflow)), None)


def wait_for_run(
    workflow: Any, task: str | None = None, name: str | None = None, **options: Any
) -> Any:
    """Wait for another workflow's run with the same logical time, or for one task of it."""
    builder, partner = current_builder("wait_for_run"), workflow_name(workflow)
    if partner == builder.workflow:
        raise DefinitionError("A run cannot wait for itself. Use >> to order its own tasks.")
    body = PartnerRun(partner, task)
    return NodeHandle(add_node(builder, body, f"wait_for_{partner}", name, options))


def wait_for_event(
    trigger: Trigger,
    key: Any = None,
    timeout: Duration | None = None,
    lookback: Duration = "10m",
    name: str | None = None,
    **options: Any,
) -> Any:
    """Wait, holding no slot, for an event with this key or else the run's. It gives the `data`.

    One that came up to `lookback` before the wait began counts too.
    """
    builder = current_builder("wait_for_event")
    body = EventWait(
        listened_leaves("wait_for_event", trigger),
        option("lookback", lookback, parse_duration),
        None if key is None else _key_binding(key),
    )
    return NodeHandle(
        add_node(builder, body, "wait_for_event", name, {**options, "timeout": timeout})
    )


def _key_binding(key: object) -> Binding:
    match binding := to_binding(key, "The key"):
        case Param() | Output() | Item():
            return binding
        case Literal(str(text)) if "{{" in text or text.startswith("data."):
            raise DefinitionError(
                f"The key {text!r:.80} would be compared as it is written. An event's key is named "
                "with .key_by(...). Here, pass a parameter or a task's result itself."
            )
        case Literal(str() | int() | float() as value):
            return Literal(option("key", value, key_text))
    raise DefinitionError(
        "The key must be one value: text, a number, a parameter, a task's result or a map's item. "
        "To make one of several, join them in a @task."
    )


def approval(
    question: str = "Go on?",
    name: str | None = None,
    *,
    choices: Sequence[str] = (),
    multiple: bool = False,
    params: type | Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Wait for a person's `headrace approve`. A no fails it.

    A yes picks one of `choices`, or several if `multiple`, and fills in `params`: a dataclass, or
    a dict of names and types. The result has "by", "comment", "choice" and "params".
    """
    builder = current_builder("approval")
    if option("multiple", multiple, boolean) and not choices:
        raise DefinitionError("multiple=True lets a person pick several choices. Give `choices`.")
    body = Approval(str(question), option("choices", choices, _choices), multiple, form_of(params))
    return NodeHandle(add_node(builder, body, "approval", name, options))


def _choices(given: object) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(it, str) and it for it in given):
        raise BadValue("It must be a list of texts, written out: a task's result cannot give them.")
    if len(set(given)) < len(given):
        raise BadValue("It has the same choice twice.")
    return tuple(map(str.__str__, given))


def sleep(duration: Duration, name: str | None = None, **options: Any) -> Any:
    """Let time pass, holding no slot."""
    builder = current_builder("sleep")
    return NodeHandle(add_node(builder, Sleep(parse_duration(duration)), "sleep", name, options))
