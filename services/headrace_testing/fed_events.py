"""The events that a test sends, each at its own time."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from headrace.authoring.triggers import Trigger
from headrace_events.messages.asset_updates import normalised
from headrace_events.messages.public import AssetUpdate
from headrace_events.messages.work import Event
from headrace_model import triggers
from headrace_model.durations import Duration, parse_duration
from headrace_model.errors import UsageError, listed
from headrace_model.names import require_label
from headrace_model.partitions import partition_text
from headrace_model.values import to_json


class FedEvent(NamedTuple):
    source: triggers.WithRules
    at: timedelta
    data: Any
    id: str | None
    partition: str | None
    key: Any
    headers: dict[str, str]


class Arrival(NamedTuple):
    source: str
    event: Event


def event(
    source: Trigger,
    data: Any = None,
    *,
    at: Duration = 0,
    id: str | None = None,
    partition: str | date | None = None,
    key: Any = None,
    headers: Mapping[str, str] | None = None,
) -> FedEvent:
    """A topic's record, a webhook's body, an asset's update or what a `Source` finds.

    `at` is how long after the start of the test it comes. `key` is the record's own key.
    """
    leaf = source.formula.leaf if isinstance(source, Trigger) else None
    if not isinstance(leaf, triggers.WithRules):
        raise UsageError(f"An event is of one Topic, Webhook, Asset or Source, not {source!r}.")
    if key is not None and not isinstance(leaf, triggers.Topic):
        raise UsageError(f"Only a topic's record has a key of its own, and this is of {leaf}.")
    if data is None and isinstance(leaf, triggers.Asset):
        data = {}
    if partition is not None:
        partition = require_label("A partition", partition_text(partition))
    if isinstance(leaf, triggers.Asset):
        calendar = next((each.calendar for each in source.declarations), None)
        partition = normalised(AssetUpdate(leaf.name, partition=partition), calendar).partition
    data, key = msgspec.json.decode(to_json([data, key], "An event's data"))
    return FedEvent(leaf, parse_duration(at), data, id, partition, key, dict(headers or {}))


def arrivals(events: Iterable[FedEvent], known: set[str], start: datetime) -> list[Arrival]:
    """In order of time. `known` names the sources that the workflows of the test read."""
    found = []
    for number, fed in enumerate(events, start=1):
        if not isinstance(fed, FedEvent):
            raise UsageError(f"Make each event with testing.event(...), not {fed!r:.80}.")
        if str(source := fed.source) not in known:
            reads = listed(sorted(known)) or "nothing"
            raise UsageError(f"The workflow does not listen to {source}. It listens to: {reads}.")
        kind, name = triggers.kind_and_name_of_events(source)
        made = Event(
            id=fed.id or str(number),
            kind=kind,
            name=name,
            data=fed.data,
            time=start + fed.at,
            partition=fed.partition,
            record_key=fed.key,
            headers=fed.headers,
            position=(0, number),
        )
        found.append(Arrival(str(source), made))
    return sorted(found, key=lambda each: each.event.time)
