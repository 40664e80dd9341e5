"""Takes the time limits out of workflows, so that a person may stay at a breakpoint."""

import dataclasses

from msgspec.structs import replace

from headrace.loaders.project import LoadedProject
from headrace_model.spec import Loop, Map, Node, Scope, Task


def without_time_limits(loaded: LoadedProject) -> LoadedProject:
    """Waits and sensors keep theirs, as running out is one of their outcomes."""
    workflows = [replace(it, root=_in_scope(it.root), timeout=None) for it in loaded.workflows]
    return dataclasses.replace(loaded, workflows=workflows)


def _in_scope(scope: Scope) -> Scope:
    return replace(scope, nodes=tuple(map(_in_node, scope.nodes)))


def _in_node(node: Node) -> Node:
    if isinstance(body := node.body, Map | Loop):
        return replace(node, body=replace(body, scope=_in_scope(body.scope)))
    if isinstance(body, Task):
        return replace(node, policy=replace(node.policy, timeout=None, give_up_after=None))
    return node
