"""Which tasks of a map, loop or group a rerun of its failures takes."""

from headrace.history.attempts import Attempts
from headrace.history.log_lines import is_within
from headrace_events.messages.public import TaskStatus
from headrace_model.errors import UsageError
from headrace_model.graph import Graph
from headrace_model.states import TaskState

MOST_RERUN = 1000
FAILED = (TaskState.FAILED, TaskState.TIMED_OUT)


def failed_inside(attempts: Attempts, graph: Graph, run_id: str, task: str) -> list[TaskStatus]:
    """A map that failed is not among them itself, as all of its items would run again."""
    nodes = [id for id, it in graph.nodes.items() if id not in graph.scopes and not it.is_callback]
    failed = (
        each.status
        for state in FAILED
        for each in attempts.of_nodes(run_id, nodes, None, state, 0, -1)
    )
    found = [
        each
        for each in failed
        if any(is_within(name, task) for name in (each.task, each.node, *each.within))
    ]
    if not found:
        raise UsageError(f"No task inside {task} failed.")
    if len(found) > MOST_RERUN:
        raise UsageError(too_many(task))
    return found


def too_many(task: str) -> str:
    return f"Over {MOST_RERUN:,} tasks inside {task} failed. To run them again, repair the run."
