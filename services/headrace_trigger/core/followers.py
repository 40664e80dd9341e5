"""Whether a workflow that `RunFinished` starts takes the key of the run that ended."""

from collections.abc import Mapping

from headrace_events.installation.catalog import Deployed
from headrace_model.triggers import RunEnd, Source, Trigger, leaf_name
from headrace_trigger.core.formulas import joined_leaves


def takes_key(trigger: Trigger, source: RunEnd, deployed: Mapping[str, Deployed]) -> bool:
    """`&` joins equal keys, so beside a side that has none, an event with one would never run."""

    def has_keys(side: Source) -> bool:
        followed = deployed.get(side.workflow) if isinstance(side, RunEnd) else None
        return bool(followed and followed.definition.trigger.has_keys)

    joined = joined_leaves(trigger.on.map(leaf_name)) if trigger.on else set()
    sides = (leaf for leaf in trigger.leaves if leaf_name(leaf) in joined)
    return leaf_name(source) not in joined or all(map(has_keys, sides))
