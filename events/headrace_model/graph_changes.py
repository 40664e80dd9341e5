"""Whether a run's results still mean the same under another version of its workflow."""

from collections.abc import Iterator

from headrace_model.graph import Graph, NodeInfo


def differences(old: Graph, new: Graph) -> Iterator[str]:
    """Code and options may change freely. Tasks, their nesting and their edges may not."""
    before, after = _tasks(old), _tasks(new)
    for node in sorted(before.keys() | after.keys()):
        info = before.get(node) or after[node]
        if node not in before or node not in after:
            if info.node.shown_as is None:
                yield f"{node} was {'removed' if node in before else 'added'}"
        elif (was := _shape(before[node])) != (now := _shape(after[node])):
            yield f"{info.node.name} was {was}, and is now {now}"


def _tasks(graph: Graph) -> dict[str, NodeInfo]:
    return {node: info for node, info in graph.nodes.items() if not info.is_callback}


def _shape(info: NodeInfo) -> str:
    parents = sorted(
        f"{dep.source} (as a branch)" if dep.outcomes is not None else dep.source
        for dep in info.upstream.values()
        if dep.is_parent
    )
    inside = f" in {info.owner}" if info.owner else ""
    kind = type(info.node.body).__name__.lower()
    return f"a {kind}{inside} after {', '.join(parents) or 'nothing'}"
