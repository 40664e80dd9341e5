"""Labels the edges that leave a branch or a condition with the choices that take them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from headrace_model.graph import reachable
from headrace_model.spec import Edge, Node, Task

BRANCH = "branch"


def label_edges(
    nodes: Mapping[str, Node], edges: Sequence[Edge], groups: Mapping[str, tuple[str, ...]]
) -> tuple[list[Node], list[Edge]]:
    """A child is also taken when it is downstream of a chosen one, at any depth."""
    children: dict[str, list[str]] = defaultdict(list)
    labels: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for edge in edges:
        children[edge.source].append(edge.target)
        if _is_branch(nodes[edge.source]):
            # Choosing a group chooses those of its tasks that follow the branch.
            entered = set(groups[edge.target]) - set(groups[edge.source])
            labels[edge.source][edge.target] |= {edge.target, *entered}
        elif edge.outcomes:
            labels[edge.source][edge.target] |= set(edge.outcomes)

    outcomes: dict[tuple[str, str], set[str]] = defaultdict(set)
    for source, arms in labels.items():
        for arm, names in arms.items():
            for reached in reachable(arm, children) & arms.keys():
                outcomes[source, reached] |= names
    labelled = [
        Edge(*ends, tuple(sorted(outcomes[ends])) if ends in outcomes else None)
        for ends in dict.fromkeys((edge.source, edge.target) for edge in edges)
    ]
    finished = [
        _with_choices(node, labels[node.id], groups[node.id]) if _is_branch(node) else node
        for node in nodes.values()
    ]
    return finished, labelled


def _is_branch(node: Node) -> bool:
    return isinstance(node.body, Task) and node.body.config.get("role") == BRANCH


def _with_choices(node: Node, arms: Mapping[str, set[str]], groups: tuple[str, ...]) -> Node:
    """Tell the branch what it may return: full names, or names within its own groups."""
    assert isinstance(node.body, Task)
    names = sorted({name for each in arms.values() for name in each})
    choices = {name: name for name in names}
    for group in groups:
        prefix = f"{group}."
        choices |= {name.removeprefix(prefix): name for name in names if name.startswith(prefix)}
    return replace(node, body=replace(node.body, config=node.body.config | {"choices": choices}))
