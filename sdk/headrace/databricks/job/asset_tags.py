"""A job's assets. Its format has none, so tags name them, and the file still suits Databricks."""

from functools import reduce
from operator import and_

from msgspec.structs import replace

from headrace.databricks.parsing.fields import Field
from headrace_model.errors import suggest
from headrace_model.formula import Formula, only
from headrace_model.names import require_label
from headrace_model.spec import Workflow
from headrace_model.triggers import Asset, Source

_ON, _OUTLETS = "headrace.on", "headrace.outlets."


def with_assets(workflow: Workflow, tags: Field, *, is_armed: bool) -> Workflow:
    nodes, on = {node.id: node for node in workflow.root.nodes}, workflow.trigger.on
    for key, tag in tags.entries().items():
        if not key.startswith("headrace."):
            continue
        assets: list[str] = []
        with tag.reporting():
            names = tag.required().replace(",", " ").split()
            assets = [require_label("An asset's name", name) for name in names]
        if key == _ON:
            if assets and is_armed:
                updated: Formula[Source] = reduce(and_, (only(Asset(name)) for name in assets))
                on = on | updated if on else updated
        elif not key.startswith(_OUTLETS):
            tag.error(f"The tags that Headrace reads are {_ON} and {_OUTLETS}TASK_KEY.")
        elif (task := key.removeprefix(_OUTLETS)) not in nodes:
            tag.error(f"No task is named {task!r}. {suggest(task, nodes)}")
        else:
            policy = replace(nodes[task].policy, outlets=tuple(assets))
            nodes[task] = replace(nodes[task], policy=policy)
    root = replace(workflow.root, nodes=tuple(nodes.values()))
    return replace(workflow, root=root, trigger=replace(workflow.trigger, on=on))
