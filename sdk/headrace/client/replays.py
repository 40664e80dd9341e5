"""Puts dead letters back on their topics."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from headrace.client.audit import action
from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.messages.public import DeadLetter
from headrace_events.messages.trigger_inbox import EventRetried, RecordRetried
from headrace_events.messages.work import Event
from headrace_events.records import Delivery, Partition, Record
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.triggers import FOR_WAITS
from headrace_model.values import to_json

REPLAYABLE_TOPICS = (topics.ASSET_UPDATES.name, topics.TRIGGER_INBOX.name)
SETTLING = ("replay", "dismiss")  # the verbs of the actions that deal with a letter
_LETTERS_AT_ONCE = 200


async def record_of(installation: Installation, letter: DeadLetter) -> Record:
    value = await installation.blobs.get(letter.value_blob) if letter.value_blob else letter.value
    # Headrace does not write to the partitions that others have added.
    number = (letter.source_partition or 0) % installation.partition_count
    return Record(Partition(letter.source_topic or "", number), None, value)


def describe_source(letter: DeadLetter) -> str:
    """Where the user would say that it came from. The trigger's inbox only carries its replay."""
    if letter.source_topic != topics.TRIGGER_INBOX.name:
        return letter.source_topic or letter.service
    record = Record(Partition(letter.source_topic, 0), None, letter.value)
    retry = _retry_in(record) if letter.value else None  # a large one is not fetched for this
    return retry.source.removesuffix(FOR_WAITS) if retry else letter.service


def corrected(record: Record, value: bytes) -> Record:
    """Where the letter also says whom its event is for, only the event's data is replaced."""
    retry = _retry_in(record)
    if isinstance(retry, RecordRetried):
        value = encoding.to_avro(replace(retry, value=value))
    elif retry:
        try:
            data = msgspec.Raw(to_json(msgspec.json.decode(value), "The data", limits.VALUE_BYTES))
        except (ValueError, RecursionError) as error:
            raise BadValue(f"The corrected data must be JSON: {error}.") from None
        event = replace(msgspec.json.decode(retry.event, type=Event), data=data)
        value = encoding.to_avro(replace(retry, event=msgspec.json.encode(event).decode()))
    return record._replace(value=value)


async def replay_for(
    installation: Installation, workflow: str, letters: Iterable[DeadLetter], *, dismiss: bool
) -> int:
    count, records = 0, []
    for letter in letters:
        if letter.source_topic != topics.TRIGGER_INBOX.name:
            continue
        record = await record_of(installation, letter)
        if (retry := _retry_in(record)) and retry.workflow == workflow:
            settled = installation.record(action("dismiss" if dismiss else "replay", letter.id))
            records += [settled] if dismiss else [record, settled]
            count += 1
            if count % _LETTERS_AT_ONCE == 0 or letter.value_blob:
                await installation.bus.publish(records)
                records = []
    if records:
        await installation.bus.publish(records)
    return count


def _retry_in(record: Record) -> EventRetried | RecordRetried | None:
    with suppress(BadValue):
        message = encoding.decode(Delivery(record.partition, 0, None, record.value, ()))
        if isinstance(message, EventRetried | RecordRetried):
            return message
    return None
