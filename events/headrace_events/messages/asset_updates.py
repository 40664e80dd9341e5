"""Which records on asset-updates are updates, for the trigger service, history and tasks alike.

A record is an update if `checked` accepts it, no dead letter names it (`refused_record`), and no
earlier update has its `repeat_key`. Dead letters matter because a record with a misnamed field
is refused now, but 0.1.0 started runs for it. Only a dead letter tells those two cases apart.
"""

import json
from datetime import UTC, date, datetime

import msgspec
from msgspec.structs import replace

from headrace_events.messages.public import AssetUpdate, DeadLetter
from headrace_events.messages.work import Event
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.names import derive_id, require_label
from headrace_model.partitions import example_of, normalise
from headrace_model.periods import Calendar
from headrace_model.values import to_json


def new_update(asset: object, id: object, partition: object, data: object) -> AssetUpdate:
    what = "The data of an asset update"
    if isinstance(partition, date):
        partition = partition.isoformat()
    return AssetUpdate(
        asset=require_label("An asset's name", asset),
        id=None if id is None else require_label("An update's id", id),
        partition=None if partition is None else require_label("A partition", partition),
        data=None if data is None else to_json(data, what, limits.EVENT_DATA_BYTES).decode(),
    )


def checked(update: AssetUpdate) -> AssetUpdate:
    try:
        data = json.loads(update.data or "null")
    except (ValueError, RecursionError) as error:
        raise BadValue(f"The data of an asset update must be JSON text: {error}.") from None
    clean = new_update(update.asset, update.id, update.partition, data)
    run_id = update.run_id and require_label("An update's run_id", update.run_id)
    return AssetUpdate(clean.asset, clean.id, clean.partition, clean.data, run_id, update.cause)


def normalised(update: AssetUpdate, calendar: Calendar | None) -> AssetUpdate:
    """An asset with a period takes only partitions of it."""
    if calendar is None:
        return update
    about = f"The asset {update.asset!r} is divided into {calendar}"
    if update.partition is None:
        raise BadValue(f"{about}, so an update needs a partition: {example_of(calendar.kind)}.")
    try:
        return replace(update, partition=str(normalise(update.partition, calendar)))
    except BadValue as problem:
        raise BadValue(f"{about}. {problem}") from None


def refused_record(letter: DeadLetter) -> tuple[int | None, int | None] | None:
    """The topic partition and the offset of its record, if that is on asset-updates."""
    is_update = letter.source_topic == AssetUpdate.topic.name
    return (letter.source_partition, letter.source_offset) if is_update else None


def repeat_key(update: AssetUpdate) -> str | None:
    """An id is unique within its asset. An update with no id is never a repeat."""
    return update.id and msgspec.json.encode((update.asset, update.id)).decode()


def published_at(appended_at: float, now: datetime) -> datetime:
    """The producer's timestamp, unless it is missing or in the future."""
    return datetime.fromtimestamp(appended_at, UTC) if 0 < appended_at < now.timestamp() else now


def event_of(
    update: AssetUpdate,
    topic_partition: int,
    offset: int,
    time: datetime,
    rewound_at: datetime | None = None,
) -> Event:
    """After a loss, an update can have the offset of an earlier one, but never its id."""
    id = update.id or derive_id(update.asset, topic_partition, offset, *filter(None, [rewound_at]))
    data = msgspec.Raw(update.data or "{}")
    return Event(
        id, "asset", update.asset, data, time, update.partition, update.run_id, cause=update.cause
    )
