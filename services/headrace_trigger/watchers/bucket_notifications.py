"""Reads a bucket's notifications from a topic, and asks the file watcher for a listing.

Only listings find files, so no position is stored. Wherever notifications may have been missed,
the reading goes on from the topic's end, and one listing stands in for them.
"""

import asyncio
from collections.abc import Awaitable, Callable

from headrace.sources.files.bucket_notifications import NotificationFilter
from headrace_events.bus import open_user_topic
from headrace_events.bus.interface import UserTopic
from headrace_events.records import Extent, Offsets
from headrace_events.system.aio import monotonic, paced
from headrace_model.durations import describe_duration
from headrace_model.errors import NotFound
from headrace_model.triggers import Files, Topic
from headrace_trigger.watchers.batches import describe_error
from headrace_trigger.watchers.context import WatchContext

_CHECK_SECONDS = 2
_FETCH_SECONDS = 1
_IDLE_SECONDS = 0.02  # a fetch from an offset that is gone returns at once
_RETRY_SECONDS = 1
_LONGEST_RETRY_SECONDS = 30


class NotificationReader:
    def __init__(
        self,
        source: Files,
        topic: Topic,
        context: WatchContext,
        notified: asyncio.Event,
        report: Callable[[str | None], Awaitable[None]],
    ) -> None:
        self._source = source
        self._topic = topic
        self._context = context
        self._notified = notified
        self._report = report
        self._filter = NotificationFilter(source)
        self._delay = _RETRY_SECONDS

    async def run(self) -> None:
        """A failure shows as the trigger's error, and does not stop the listings."""
        installation, topic = self._context.installation, self._topic
        while True:
            try:
                async with open_user_topic(
                    installation.bus, topic.name, installation.settings, topic.servers, topic.secret
                ) as opened:
                    await self._follow(opened)
            except Exception as error:
                await self._report(self._describe(error))
            await asyncio.sleep(self._delay)
            self._delay = min(2 * self._delay, _LONGEST_RETRY_SECONDS)

    async def _follow(self, topic: UserTopic) -> None:
        topic_id, offsets = None, Offsets()
        while True:
            if (extent := await topic.extent()) is None:
                await self._report(self._describe(NotFound("The topic does not exist.")))
                offsets = {}
                await asyncio.sleep(_CHECK_SECONDS)
                continue
            if extent.id != topic_id or not _is_within(offsets, extent):
                topic_id, offsets = extent.id, extent.ends
                self._notified.set()
            until = monotonic() + _CHECK_SECONDS
            while monotonic() < until:
                offsets = await self._read(topic, offsets)
                await self._report(None)  # only now, as it may be allowed to look but not to read
            self._delay = _RETRY_SECONDS

    async def _read(self, topic: UserTopic, start: Offsets) -> Offsets:
        records, end = await topic.fetch(start, _FETCH_SECONDS)
        async for record in paced(records):
            if self._notified.is_set() or self._filter.is_news(record.value):
                self._notified.set()
                break  # the listing that is still to begin covers the others too
        await asyncio.sleep(0 if records else _IDLE_SECONDS)
        return end

    def _describe(self, error: Exception) -> str:
        return (
            f"Cannot read notifications from the {self._topic}, so files are found only by a "
            f"listing every {describe_duration(self._source.poll)}. "
            + self._context.secrets.mask_message(describe_error(error))
        )


def _is_within(offsets: Offsets, extent: Extent) -> bool:
    return offsets.keys() == extent.ends.keys() and all(
        extent.starts[number] <= offset <= extent.ends[number] for number, offset in offsets.items()
    )
