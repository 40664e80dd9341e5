"""What an action would run, for its form to say beforehand: which code, and which tasks."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace.client import failed_tasks
from headrace.history.attempts import Attempt, Attempts
from headrace_console.pages.page_request import PageRequest
from headrace_console.pages.task_panel import TaskPanel
from headrace_events.messages.public import TaskStatus
from headrace_model.address import Address
from headrace_model.errors import UsageError
from headrace_model.graph import Graph, reachable
from headrace_model.states import MARKED, TaskState

_NOT_REACHED = (TaskState.SKIPPED, TaskState.UPSTREAM_FAILED, TaskState.CANCELLED)


class DeployedCode(NamedTuple):
    version: str
    commit: str | None
    deployed_at: float
    load_error: str | None  # of a later deploy, which is so not in force


class Rerun(NamedTuple):
    task: str
    why_not: str | None = None
    inside: int = 0  # how many tasks a map, loop or group has
    failed: Sequence[str] = ()  # if given, only these of them
    following: Sequence[str] = ()


def deployed_code(request: PageRequest, workflow: str) -> DeployedCode | None:
    history = request.history
    if (deployed := history.find_workflow(workflow)) is None:
        return None
    current = deployed.definition.release.version
    version = next(each for each in history.versions(workflow) if each.version == current)
    return DeployedCode(*version, history.load_error(deployed.project))


def rerun_of(request: PageRequest, run_id: str, graph: Graph, panel: TaskPanel) -> Rerun:
    attempts, name = request.history.attempts, panel.name
    nodes = [panel.node.id] if panel.node else _members(graph, name)
    if any(graph.nodes[each].is_callback for each in nodes):
        return Rerun(name, "A callback cannot be run by itself.")
    tasks = [name] if panel.node else [graph.nodes[each].node.name for each in nodes]
    if not _may_be_reached(attempts, run_id, graph, tasks):
        return Rerun(name, "The run did not reach it. Rerun a task before it, or repair the run.")
    inside = {each.state: each.number for each in panel.segments}
    rerun = Rerun(name, inside=sum(inside.values()), following=_following(graph, nodes))
    if panel.only not in failed_tasks.FAILED:
        return rerun
    if inside.get(TaskState(panel.only), 0) > failed_tasks.MOST_RERUN:  # not worth reading them
        return Rerun(name, failed_tasks.too_many(name))
    try:
        failed = failed_tasks.failed_inside(attempts, graph, run_id, name)
    except UsageError as error:
        return Rerun(name, str(error))
    return rerun._replace(failed=[each.task for each in failed])


def _members(graph: Graph, group: str) -> list[str]:
    return [each.id for each in graph.workflow.root.nodes if each.id.startswith(f"{group}.")]


def _may_be_reached(attempts: Attempts, run_id: str, graph: Graph, tasks: Sequence[str]) -> bool:
    """Whether a rerun is worth offering. The planner refuses one that would run nothing."""
    found = attempts.of_tasks(run_id, tasks)
    latest = {each.status.task: each for each in found if not _is_only_marked(each)}.values()
    return any(each.began_at or each.state not in _NOT_REACHED for each in latest) or any(
        each.state is not TaskState.SKIPPED and _follows_successes(attempts, graph, each.status)
        for each in latest
    )


def _follows_successes(attempts: Attempts, graph: Graph, task: TaskStatus) -> bool:
    address = Address(task.node, task.indexes)
    sources = (dep.source for dep in graph.nodes[task.node].dependencies())
    before = attempts.of_tasks(
        task.run_id, [graph.label(graph.seen_from(address, it)) for it in sources]
    )
    states = {each.status.task: each.state for each in before}
    return all(state is TaskState.SUCCESS for state in states.values())


def _is_only_marked(attempt: Attempt) -> bool:
    return attempt.status.reason == MARKED and not attempt.began_at


def _following(graph: Graph, nodes: Sequence[str]) -> list[str]:
    onward = {id: [dep.target for dep in info.downstream] for id, info in graph.nodes.items()}
    starts = {info.node.id for node in nodes for info in graph.enclosing(node)}
    after = reachable("", onward | {"": starts}) - starts
    return [info.node.name for id, info in graph.nodes.items() if id in after]
