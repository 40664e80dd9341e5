"""What a runner reads from the bus, or writes to it, at a task's request."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.asset_updates import checked
from headrace_events.messages.attempts import TaskReady
from headrace_events.messages.operations import Action, VariableSet
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.work import Event
from headrace_events.records import Delivery
from headrace_model.errors import BadValue
from headrace_model.names import derive_id


async def set_variable(installation: Installation, change: VariableSet, by: TaskReady) -> None:
    verb = "delete variable" if change.value is None else "set variable"
    who = f"{by.task} in run {by.attempt.run_id}"
    record = Action(secrets.token_hex(8), installation.now(), who, verb, change.name)
    await installation.publish(change, record)


async def updates_of(installation: Installation, asset: str) -> bytes:
    """As events, oldest first. Producers key their records as they like, so all are read."""
    partitions = installation.partitions(topics.ASSET_UPDATES)
    ends, events = await installation.bus.ends(partitions), []
    async with installation.bus.read(dict.fromkeys(partitions, 0)) as reader:
        async for batch in reader.until(ends):
            for delivery, update in encoding.decode_public(batch):
                if isinstance(update, AssetUpdate) and update.asset == asset:
                    with suppress(BadValue):  # it went to dead-letters
                        events.append(_event(checked(update), delivery))
    events.sort(key=lambda event: event.time)
    first_of_each = {event.id: event for event in reversed(events)}
    return msgspec.json.encode([event for event in events if first_of_each[event.id] is event])


def _event(update: AssetUpdate, delivery: Delivery) -> Event:
    id = update.id or derive_id(update.asset, delivery.partition.number, delivery.offset)
    time, data = datetime.fromtimestamp(delivery.appended_at, UTC), msgspec.Raw(update.data or "{}")
    return Event(id, "asset", update.asset, data, time, update.partition, update.run_id)
