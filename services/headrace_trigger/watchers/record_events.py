"""Turns a topic's records into events, and fetches the schemas that they need."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache, partial

from headrace_events.codec.schema_registry import SchemaRegistry
from headrace_events.codec.user_records import SchemaNeeded, decode_record
from headrace_events.messages.asset_updates import published_at
from headrace_events.messages.work import Event
from headrace_events.records import Delivery
from headrace_model.errors import BadValue
from headrace_model.triggers import Topic
from headrace_trigger.core.user_topics.topic_records import Decoded

_RECORDS_BETWEEN_PAUSES = 250


class RecordDecoder:
    def __init__(self, topic: str, registry: SchemaRegistry) -> None:
        self._topic = topic
        self._registry = registry

    async def decode(self, records: Sequence[Delivery]) -> list[Decoded]:
        """Raises Unreachable while the registry does not answer."""
        decoded: list[Decoded] = []
        schemas = self._registry.at_hand()
        # Records that were sent together share a time.
        time_of = cache(partial(published_at, now=datetime.now(UTC)))
        while len(decoded) < len(records):
            record = records[len(decoded)]
            (_, number), offset, key, value, headers, appended_at = record
            try:
                found = decode_record(key, value, headers, schemas)
            except SchemaNeeded as needed:
                await self._registry.fetch(needed)
                continue
            except BadValue as problem:
                decoded.append(Decoded(record, str(problem)))
            else:
                event = Event(
                    found.id or f"{number}:{offset}",
                    Topic.event_kind,
                    self._topic,
                    found.data,
                    time_of(appended_at),
                    record_key=found.key,
                    headers=found.headers,
                    position=(number, offset),
                )
                decoded.append(Decoded(record, event))
            if len(decoded) % _RECORDS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)  # in `up`, all services share one event loop
        return decoded
