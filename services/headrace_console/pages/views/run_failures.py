"""Which of a run's failures is the one that failed it."""

from collections.abc import Mapping

from headrace.history.attempts import Attempt
from headrace_model.graph import Graph


def cause_of_failure(graph: Graph, tasks: Mapping[str, Attempt], reason: str) -> str | None:
    """`reason` is the run's. It starts with a task that failed, or that a failure blocked."""
    nodes = {node.name: node for node in graph.workflow.root.nodes}
    failed = [
        name
        for name, attempt in tasks.items()
        if name in nodes and attempt.state.is_failure and not nodes[name].policy.allow_failure
    ]
    named = max((name for name in nodes if reason.startswith(f"{name} ")), key=len, default=None)
    if named in failed:
        return named
    before = graph.ancestors(nodes[named].id) if named else set()
    return min(failed, key=lambda name: nodes[name].id not in before, default=None)
