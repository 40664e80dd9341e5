"""Gathers what decides the states of an asset's periods, and keeps them through pruning."""

import asyncio
import time
from collections.abc import Iterable

from msgspec import msgpack
from msgspec.structs import replace

from headrace.history.local_copy import History
from headrace.history.partition_states import PartitionStates, Snapshot
from headrace.history.runs import RunFilter
from headrace_events import topics
from headrace_events.installation import kept_history
from headrace_events.installation.catalog import Definition
from headrace_events.installation.installation import Installation
from headrace_model.names import derive_id
from headrace_model.periods import Calendar
from headrace_model.roll_ups import Trailing
from headrace_model.triggers import Asset, rules_of

_STRETCHES_PER_RECORD = 500  # a segment's name may be long


async def states_of(
    installation: Installation, history: History, asset: str, calendar: Calendar
) -> PartitionStates:
    deployed = history.deployed(mentioning=asset)
    emitter = history.assets.last_updaters().get(asset)
    if emitter and (found := history.find_workflow(emitter)):
        deployed[emitter] = found
    producers = {
        name: each.definition
        for name, each in deployed.items()
        if asset in each.definition.relations.updated_assets or name == emitter
    }
    followed = {name for each in producers.values() for name in each.relations.followed_assets} - {
        asset
    }
    inputs = [
        (own, history.assets.last_updates(name), _longest_window(name, producers.values()))
        for name in sorted(followed)
        if (own := history.assets.calendar_of(name))
    ]
    updates = history.assets.last_updates(asset)
    failed = RunFilter(workflows=list(producers), states=("failed",))
    failures = await history.runs.every_status(failed) if producers else []

    snapshot = _joined(await kept_history.values(installation.bus, _prefix(asset)))

    def work_out() -> PartitionStates:
        states = PartitionStates(calendar, snapshot)
        states.add_updates(updates)
        for each in inputs:
            states.add_input(*each)
        states.add_failures(failures)
        return states

    return await asyncio.to_thread(work_out)


def _longest_window(asset: str, workflows: Iterable[Definition]) -> int:
    """How many periods' runs take one update of the asset."""
    leaves = (leaf for each in workflows for leaf in each.trigger.leaves)
    roll_ups = (rules_of(it).roll_up for it in leaves if isinstance(it, Asset) and it.name == asset)
    return max((each.count for each in roll_ups if isinstance(each, Trailing)), default=1)


async def keep_states(installation: Installation, history: History) -> None:
    """Before updates and runs are pruned, store the states that they led to."""
    now = time.time()
    for name, declared in history.assets.declared().items():
        if declared.calendar:
            await history.catch_up(topics.RUN_STATUS, topics.ASSET_UPDATES)
            states = await states_of(installation, history, name, declared.calendar)
            await _store(installation, name, await asyncio.to_thread(states.snapshot, now))


async def _store(installation: Installation, asset: str, snapshot: Snapshot) -> None:
    stored = await kept_history.values(installation.bus, _prefix(asset))
    if (before := _joined(stored)) and replace(before, time=snapshot.time) == snapshot:
        return
    changes: dict[str, bytes | None] = dict.fromkeys(stored)
    for start in range(0, len(snapshot.stretches), _STRETCHES_PER_RECORD):
        part = replace(
            snapshot, stretches=snapshot.stretches[start : start + _STRETCHES_PER_RECORD]
        )
        changes[f"{_prefix(asset)}{start:09}"] = msgpack.encode(part)
    await kept_history.write(installation.bus, changes)


def _joined(stored: dict[str, bytes]) -> Snapshot | None:
    parts = [msgpack.decode(stored[key], type=Snapshot) for key in sorted(stored)]
    stretches = [each for part in parts for each in part.stretches]
    return replace(parts[0], stretches=stretches) if parts else None


def _prefix(asset: str) -> str:
    return f"partitions/{derive_id(asset)}/"
