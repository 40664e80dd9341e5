"""One reader of the bus for all the open streams. With none open, it does not run."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from headrace.client.bus.readers import as_status
from headrace.history.documents import Status
from headrace_events import topics
from headrace_events.codec import encoding
from headrace_events.installation.installation import Installation
from headrace_events.records import Delivery, Positions

STATUS_TOPICS = (topics.RUN_STATUS, topics.ALERTS, topics.TASK_STATUS)
_OTHER_TOPICS = (topics.DEPLOYMENTS, topics.ACTIONS, topics.ASSET_UPDATES, topics.DEAD_LETTERS)
_READ_SECONDS = 5
_BATCHES_KEPT = 100


@dataclass
class Batch:
    topic: str
    deliveries: Sequence[Delivery]

    @cached_property
    def keys(self) -> set[str]:
        return {(key or b"").decode(errors="replace") for key in {it.key for it in self.deliveries}}

    @cached_property
    def statuses(self) -> list[tuple[Delivery, Status]]:
        """Decoded once for all listeners, and only if one asks."""
        pairs = (
            (each, as_status(message)) for each, message in encoding.decode_public(self.deliveries)
        )
        return [(delivery, status) for delivery, status in pairs if status]


def _by_topic(deliveries: Sequence[Delivery]) -> list[Batch]:
    found: dict[str, list[Delivery]] = {}
    for each in deliveries:
        found.setdefault(each.partition.topic, []).append(each)
    return [Batch(*each) for each in found.items()]


# None says that the listener fell behind, and was dropped.
_Inbox = asyncio.Queue[Batch | Exception | None]


class Follower:
    def __init__(self, installation: Installation) -> None:
        self._bus = installation.bus
        followed = (*STATUS_TOPICS, *_OTHER_TOPICS)
        self._partitions = [each for topic in followed for each in installation.partitions(topic)]
        self._inboxes: set[_Inbox] = set()
        self._task: asyncio.Task[None] | None = None
        self._positions: Positions = {}

    async def now(self) -> Positions:
        return await self._bus.ends(self._partitions)

    async def batches(self, start: Positions) -> AsyncGenerator[Batch, None]:
        """Those topics' records from `start` on, in order. Some may come again, or be earlier.

        A listener that is behind reads for itself until it catches up, so it delays no other.
        """
        at = dict(start)
        while True:
            with self._listening(await self.now()) as inbox:
                shared = {each: self._positions[each] for each in at}
                if behind := {each: end for each, end in shared.items() if at[each] < end}:
                    async with self._bus.read({each: at[each] for each in behind}) as reader:
                        async for deliveries in reader.until(behind):
                            for each in _by_topic(deliveries):
                                yield each
                    at |= behind
                while batch := await inbox.get():
                    if isinstance(batch, Exception):
                        raise batch
                    if batch.deliveries[0].partition in at:
                        yield batch
                        read_to = {it.partition: it.offset + 1 for it in batch.deliveries}
                        at |= {it: max(at[it], offset) for it, offset in read_to.items()}

    @contextmanager
    def _listening(self, now: Positions) -> Iterator[_Inbox]:
        if self._task is None:
            self._positions = now
            self._task = asyncio.create_task(self._follow())
        self._inboxes.add(inbox := _Inbox())
        try:
            yield inbox
        finally:
            self._inboxes.discard(inbox)
            if self._task and not self._inboxes:
                self._task.cancel()
                self._task = None

    async def _follow(self) -> None:
        try:
            async with self._bus.read(self._positions) as reader:
                while True:
                    deliveries = await reader.read(_READ_SECONDS)
                    self._positions = dict(reader.positions)
                    for batch in _by_topic(deliveries):
                        self._distribute(batch)
        except Exception as error:
            if self._task is asyncio.current_task():
                self._task = None
                while self._inboxes:
                    self._inboxes.pop().put_nowait(error)

    def _distribute(self, batch: Batch) -> None:
        for inbox in list(self._inboxes):
            is_full = inbox.qsize() >= _BATCHES_KEPT
            inbox.put_nowait(None if is_full else batch)
            if is_full:
                self._inboxes.remove(inbox)
