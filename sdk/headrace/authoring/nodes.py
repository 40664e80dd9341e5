"""Nodes that need no Python function."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from headrace.authoring.builder import Builder, current_builder
from headrace.authoring.handles import ConditionHandle, NodeHandle, to_binding
from headrace.authoring.options import TASK_OPTIONS, checked, flag, policy_of
from headrace.authoring.steps import callbacks_of
from headrace.authoring.triggers import workflow_name
from headrace.kinds.condition import OPERATORS
from headrace_model.bindings import Binding, Dict, Item
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.spec import Approval, Body, ChildRun, Node, PartnerRun, Sleep, Task

_WORK_OPTIONS = {
    name: check for name, check in TASK_OPTIONS.items() if name not in ("concurrency", "retry_on")
}
_WAIT_OPTIONS = {
    name: check
    for name, check in _WORK_OPTIONS.items()
    if name not in ("pool", "priority", "isolated", "retry_on_timeout")
}


def shell(
    command: str,
    name: str | None = None,
    env: Mapping[str, Any] | None = None,
    cwd: Any = None,
    using: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """Run a command with `bash -euo pipefail`. Its result is the last line that it prints.

    `command`, `cwd` and the values of `env` are templates. `using` adds names to them, for
    values or placeholders.
    """
    builder = current_builder("shell")
    if not isinstance(command, str):
        raise DefinitionError("A shell command must be text. Pass values to it with using={...}.")
    inputs = {"command": _template(builder, command, using)}
    if env:
        inputs["env"] = Dict({key: _text(builder, value, using) for key, value in env.items()})
    if cwd is not None:
        inputs["cwd"] = _text(builder, cwd, using)
    return NodeHandle(_add(builder, Task("shell", inputs=inputs), "shell", name, options))


def empty(name: str | None = None, **options: Any) -> Any:
    """A node that does nothing, to join or fan out edges."""
    return NodeHandle(_add(current_builder("empty"), Task("empty"), "empty", name, options))


def condition(left: Any, op: str, right: Any, name: str | None = None, **options: Any) -> Any:
    """An if/else with no code: `.true >> a`, `.false >> b`. Text with `{{ }}` is a template."""
    builder = current_builder("condition")
    if not isinstance(op, str) or op not in OPERATORS:
        raise DefinitionError(f"{op!r} is not an operator. Use one of: {', '.join(OPERATORS)}.")
    sides = {"left": _text(builder, left), "right": _text(builder, right)}
    body = Task("condition", {"op": op}, sides)
    return ConditionHandle(_add(builder, body, "condition", name, options))


def run_workflow(
    workflow: Any,
    params: Mapping[str, Any] | None = None,
    wait: bool = True,
    name: str | None = None,
    **options: Any,
) -> Any:
    """Start a run of another workflow, with this one's logical time and partition."""
    builder, child = current_builder("run_workflow"), workflow_name(workflow)
    checked({"wait": wait}, {"wait": flag})
    for key, value in (params or {}).items():
        if isinstance(value, str) and "{{" in value:
            raise DefinitionError(
                f"The parameter {key!r} cannot be a template. Pass a parameter or a task's result "
                "itself. The child has the same logical time, so it can read its own {{ ds }}."
            )
    bound = {key: to_binding(v, f"The parameter {key!r}") for key, v in (params or {}).items()}
    return NodeHandle(_add(builder, ChildRun(child, bound, wait), f"run_{child}", name, options))


def wait_for_run(
    workflow: Any, task: str | None = None, name: str | None = None, **options: Any
) -> Any:
    """Wait for another workflow's run with the same logical time, or for one task of it."""
    builder, partner = current_builder("wait_for_run"), workflow_name(workflow)
    if partner == builder.workflow:
        raise DefinitionError("A run cannot wait for itself. Use >> to order its own tasks.")
    body = PartnerRun(partner, task)
    return NodeHandle(_add(builder, body, f"wait_for_{partner}", name, options))


def approval(question: str = "Go on?", name: str | None = None, **options: Any) -> Any:
    """Wait for a person's `headrace approve`. A no fails it."""
    builder = current_builder("approval")
    return NodeHandle(_add(builder, Approval(str(question)), "approval", name, options))


def sleep(duration: Duration, name: str | None = None, **options: Any) -> Any:
    """Let time pass, holding no slot."""
    builder = current_builder("sleep")
    return NodeHandle(_add(builder, Sleep(parse_duration(duration)), "sleep", name, options))


def _add(
    builder: Builder, body: Body, usual_name: str, name: str | None, given: Mapping[str, Any]
) -> str:
    waits = not isinstance(body, Task)
    # Defaults are meant for work: a wait takes neither their timeout nor their retries.
    dropped: dict[str, Any] = {"timeout": None, "retries": 0} if waits else {}
    options = builder.defaults | dropped | checked(given, _WAIT_OPTIONS if waits else _WORK_OPTIONS)
    id = builder.claim(usual_name if name is None else name, is_chosen=name is not None)
    policy, callbacks = policy_of(options, waits=waits), callbacks_of(builder, id, options)
    run_if, notify = options.get("run_if", "all_success"), options.get("notify", {})
    builder.add(Node(id, body, run_if, policy, callbacks, notify=notify))
    return id


def _text(builder: Builder, value: Any, using: Mapping[str, Any] | None = None) -> Binding:
    if isinstance(value, str) and ("{{" in value or "{%" in value):
        return _template(builder, value, using)
    return to_binding(str(value) if isinstance(value, PurePath) else value, "A value")


def _template(builder: Builder, text: str, using: Mapping[str, Any] | None) -> Binding:
    from headrace.templating.analysis import analyse

    names = {key: to_binding(value, f"{key!r} of `using`") for key, value in (using or {}).items()}
    innermost = next((draft.owner for draft in builder.drafts[::-1] if draft.is_map), None)
    return analyse(text, names, item=Item(innermost) if innermost else None)
