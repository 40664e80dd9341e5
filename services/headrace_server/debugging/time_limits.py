"""Takes the time limits out of workflows, so that a person may stay at a breakpoint."""

import dataclasses

from msgspec.structs import replace

from headrace.loaders.project import LoadedProject
from headrace_model.spec import Node, Task


def without_time_limits(loaded: LoadedProject) -> LoadedProject:
    """Waits and sensors keep theirs, as running out is one of their outcomes."""
    workflows = [
        replace(each, root=each.root.with_each_node(_unlimited), timeout=None)
        for each in loaded.workflows
    ]
    return dataclasses.replace(loaded, workflows=workflows)


def _unlimited(node: Node) -> Node:
    if isinstance(node.body, Task):
        return replace(node, policy=replace(node.policy, timeout=None, give_up_after=None))
    return node
