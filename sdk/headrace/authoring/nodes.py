"""Nodes that need no Python function."""

from collections.abc import Mapping
from typing import Any

from headrace.authoring.add_task import add_node, template, templated
from headrace.authoring.builder import current_builder
from headrace.authoring.option_checks import boolean, checked
from headrace.authoring.placeholders import ConditionHandle, NodeHandle, to_binding
from headrace.authoring.triggers import workflow_name
from headrace.kinds.condition import OPERATORS
from headrace_model.bindings import Binding, Dict
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.spec import Approval, ChildRun, PartnerRun, Sleep, Task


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
    inputs: dict[str, Binding] = {"command": template(command, using)}
    if env:
        inputs["env"] = Dict({key: templated(value, using) for key, value in env.items()})
    if cwd is not None:
        inputs["cwd"] = templated(cwd, using)
    return NodeHandle(add_node(builder, Task("shell", inputs=inputs), "shell", name, options))


def empty(name: str | None = None, **options: Any) -> Any:
    """A node that does nothing, to join or fan out edges."""
    return NodeHandle(add_node(current_builder("empty"), Task("empty"), "empty", name, options))


def condition(left: Any, op: str, right: Any, name: str | None = None, **options: Any) -> Any:
    """An if/else with no code: `.true >> a`, `.false >> b`. Text with `{{ }}` is a template."""
    builder = current_builder("condition")
    if not isinstance(op, str) or op not in OPERATORS:
        raise DefinitionError(f"{op!r} is not an operator. Use one of: {', '.join(OPERATORS)}.")
    sides = {"left": templated(left), "right": templated(right)}
    body = Task("condition", {"op": op}, sides)
    return ConditionHandle(add_node(builder, body, "condition", name, options))


def run_workflow(
    workflow: Any,
    params: Mapping[str, Any] | None = None,
    wait: bool = True,
    name: str | None = None,
    **options: Any,
) -> Any:
    """Start a run of another workflow, with this one's logical time and partition."""
    builder, child = current_builder("run_workflow"), workflow_name(workflow)
    checked({"wait": wait}, {"wait": boolean})
    for key, value in (params or {}).items():
        if isinstance(value, str) and "{{" in value:
            raise DefinitionError(
                f"The parameter {key!r} cannot be a template. Pass a parameter or a task's result "
                "itself. The child has the same logical time, so it can read its own {{ ds }}."
            )
    bound = {key: to_binding(v, f"The parameter {key!r}") for key, v in (params or {}).items()}
    return NodeHandle(
        add_node(builder, ChildRun(child, bound, wait), f"run_{child}", name, options)
    )


def wait_for_run(
    workflow: Any, task: str | None = None, name: str | None = None, **options: Any
) -> Any:
    """Wait for another workflow's run with the same logical time, or for one task of it."""
    builder, partner = current_builder("wait_for_run"), workflow_name(workflow)
    if partner == builder.workflow:
        raise DefinitionError("A run cannot wait for itself. Use >> to order its own tasks.")
    body = PartnerRun(partner, task)
    return NodeHandle(add_node(builder, body, f"wait_for_{partner}", name, options))


def approval(question: str = "Go on?", name: str | None = None, **options: Any) -> Any:
    """Wait for a person's `headrace approve`. A no fails it."""
    builder = current_builder("approval")
    return NodeHandle(add_node(builder, Approval(str(question)), "approval", name, options))


def sleep(duration: Duration, name: str | None = None, **options: Any) -> Any:
    """Let time pass, holding no slot."""
    builder = current_builder("sleep")
    return NodeHandle(add_node(builder, Sleep(parse_duration(duration)), "sleep", name, options))
