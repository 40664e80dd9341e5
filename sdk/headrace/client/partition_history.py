"""Gathers what decides the states of an asset's periods."""

import asyncio

from headrace.history.local_copy import History
from headrace.history.partition_states import PartitionStates
from headrace.history.runs import RunFilter
from headrace_events.installation.installation import Installation
from headrace_model.periods import Calendar


async def states_of(
    installation: Installation, history: History, asset: str, calendar: Calendar
) -> PartitionStates:
    deployed, emitter = history.deployed(), history.assets.last_updaters().get(asset)
    producers = {
        name: each.definition.relations
        for name, each in deployed.items()
        if asset in each.definition.relations.updated_assets or name == emitter
    }
    followed = {name for each in producers.values() for name in each.followed_assets} - {asset}
    inputs = [
        (own, history.assets.last_updates(name))
        for name in sorted(followed)
        if (own := history.assets.calendar_of(name))
    ]
    updates = history.assets.last_updates(asset)
    failed = RunFilter(workflows=list(producers), states=("failed",))
    failures = await history.runs.every_status(failed) if producers else []

    def work_out() -> PartitionStates:
        states = PartitionStates(calendar)
        states.add_updates(updates)
        for each in inputs:
            states.add_input(*each)
        states.add_failures(failures)
        return states

    return await asyncio.to_thread(work_out)
