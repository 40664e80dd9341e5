"""Refuses a workflow that would keep, for all its runs, the time at which it was deployed."""

from collections.abc import Iterator
from datetime import timedelta
from operator import attrgetter

from headrace.authoring.function_matching import tasks_of
from headrace.loaders.clock_calls import is_surely_the_clock
from headrace.loaders.report import ChangingValue, Report
from headrace_model.spec import Workflow, file_of

# It changes the year, month, day, weekday, hour and minute.
LATER = timedelta(days=402, hours=13, minutes=31)

_FOR_A_TIME = (
    "For the run's own time, use context().logical_time or context().ds in a task, or {{ ds }} in "
    "a template. For the current time, read the clock inside the task."
)
_FOR_A_RANDOM_VALUE = "Draw it inside a task, or use context().run_id there."


def check_for_frozen_values(report: Report, later: Report) -> None:
    """Add to `report` what a second load, at a later date, shows."""
    others = {(each.name, each.where): each for each in later.workflows}
    known_errors = len(report.errors)
    for workflow in report.workflows:
        other = others.get((workflow.name, workflow.where))
        if other and workflow.name in report.native:
            _copy_hints(workflow, other)
            for error in _errors(workflow, other, report.changing_values):
                report.add_error(error, [workflow.file])
    if len(report.errors) == known_errors:
        report.warnings += [
            f"{each.where}: {each.call}() is called when the file is loaded, and not for each "
            f"run. {_FOR_A_TIME}"
            for each in filter(is_surely_the_clock, report.changing_values)
        ]


def _copy_hints(workflow: Workflow, later: Workflow) -> None:
    """So that they are not compared: a hint covers libraries' objects, which differ by chance."""
    configs = {node: task.config for node, task in tasks_of(workflow)}
    for node, task in tasks_of(later):
        if "hint" in task.config and "hint" in configs.get(node, {}):
            task.config["hint"] = configs[node]["hint"]


def _errors(workflow: Workflow, later: Workflow, values: list[ChangingValue]) -> Iterator[str]:
    compared = attrgetter("params", "root", "callbacks")
    if compared(workflow) == compared(later):
        return
    nodes = {node.id: node for node in later.root.all_nodes()}
    changed = [node for node in workflow.root.all_nodes() if node != nodes.get(node.id)]
    where = changed[0].where if changed else workflow.where
    what = f"The task {changed[0].name!r}" if changed else f"The workflow {workflow.name!r}"
    file = file_of(where)
    suspects = (
        [each for each in values if each.where == where]
        or [each for each in values if each.where.startswith(f"{file}:")]
        or values
    )[:3]
    calls = " or ".join(f"{each.call}() at {each.where}" for each in suspects)
    advice = dict.fromkeys(_FOR_A_RANDOM_VALUE if e.is_random else _FOR_A_TIME for e in suspects)
    yield (
        f"{where}: {what} depends on {calls}. That is called once, at deploy, so every run would "
        f"get the same value. {' '.join(advice)}"
    )
