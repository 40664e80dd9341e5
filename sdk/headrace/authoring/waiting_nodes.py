"""Nodes that wait with no runner: for another run, for a person or for time to pass."""

from collections.abc import Mapping
from typing import Any

from headrace.authoring.add_task import add_node
from headrace.authoring.builder import current_builder
from headrace.authoring.checks import boolean, option
from headrace.authoring.placeholders import NodeHandle, to_binding
from headrace.authoring.triggers import workflow_name
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import DefinitionError
from headrace_model.spec import Approval, ChildRun, PartnerRun, Sleep


def run_workflow(
    workflow: Any,
    params: Mapping[str, Any] | None = None,
    wait: bool = True,
    name: str | None = None,
    **options: Any,
) -> Any:
    """Start a run of another workflow, with this one's logical time and partition."""
    builder, child = current_builder("run_workflow"), workflow_name(workflow)
    option("wait", wait, boolean)
    for key, value in (params or {}).items():
        if isinstance(value, str) and "{{" in value:
            raise DefinitionError(
                f"The parameter {key!r} cannot be a template. Pass a parameter or a task's result "
                "itself. The child has the same logical time, so it can read its own {{ ds }}."
            )
    bound = {key: to_binding(v, f"The parameter {key!r}") for key, v in (params or {}).items()}
    body = ChildRun(child, bound, wait)
    return NodeHandle(add_node(builder, body, f"run_{child}", name, options))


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
