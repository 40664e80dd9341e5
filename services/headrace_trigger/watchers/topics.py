"""Reads one topic for one workflow, and hands the records to the processor that owns it.

The position moves in the transaction that takes the records, so nothing here needs to be stored.
"""

import asyncio
import math
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

import msgspec

from headrace_events.bus import open_user_topic
from headrace_events.bus.interface import UserTopic
from headrace_events.installation.catalog import TopicStart
from headrace_events.processor.stored_catalog import DEPLOYED
from headrace_events.records import Delivery, Extent, Offsets, Partition
from headrace_events.system.aio import monotonic, run_together, wait_for_all
from headrace_model.errors import HeadraceError, Unreachable
from headrace_model.triggers import Topic
from headrace_trigger.core.user_topics import back_pressure, topic_records
from headrace_trigger.core.user_topics.topic_discards import DISCARDS
from headrace_trigger.core.user_topics.topic_positions import (
    POSITIONS,
    FromWatcher,
    Position,
    TopicChecked,
)
from headrace_trigger.core.user_topics.topic_records import (
    RETRIES,
    Decoded,
    RetryDecoded,
    TopicRead,
)
from headrace_trigger.watchers.context import WatchContext
from headrace_trigger.watchers.record_events import RecordDecoder

_CHECK_SECONDS = 1
_PROMPT_CHECK_SECONDS = 0.1
_REPORT_SECONDS = 2
_FETCH_SECONDS = 0.25
_FETCH_SECONDS_BETWEEN_REREADS = 0.02
# One step holds up every other workflow of the partition.
_RECORDS_PER_STEP = 2000


class _Changed(Exception):
    """What was fetched may no longer be what the topic holds."""


class _Span(NamedTuple):
    """Every record between two sets of offsets. A fetch holds more than one step takes."""

    start: Offsets
    end: Offsets
    records: list[Decoded]

    def covers(self, start: Offsets) -> bool:
        is_within = all(self.start.get(n, at + 1) <= at for n, at in start.items())
        return is_within and any(at < self.end[n] for n, at in start.items())

    def from_on(self, start: Offsets) -> "_Span":
        records = [
            each
            for each in self.records
            if each.record.offset >= start.get(each.record.partition.number, math.inf)
        ]
        return _Span(start, {n: max(at, self.end.get(n, 0)) for n, at in start.items()}, records)


async def watch_topic(source: Topic, context: WatchContext) -> None:
    decoder = RecordDecoder(source.name, context.schema_registry)
    try:
        while True:
            with suppress(_Changed):
                async with AsyncExitStack() as opened:
                    await _Watcher(source, context, decoder, opened).run()
    except Unreachable as error:  # the topic's servers or the registry, which the trigger shows
        raise HeadraceError(str(error)) from error


class _Watcher:
    def __init__(
        self,
        source: Topic,
        context: WatchContext,
        decoder: RecordDecoder,
        opened: AsyncExitStack,
    ) -> None:
        self._source = source
        self._context = context
        self._decoder = decoder
        self._opened = opened
        self._names = context.workflow, context.source, context.since
        self._topic: UserTopic
        self._rereading: UserTopic | None = None  # a second, so that the first never seeks
        self._generation: object = None
        self._span = self._reread_span = _Span({}, {}, [])
        self._rereads = count()
        self._exists = False
        self._checked_at = 0.0
        # When the topic had which ends, kept until they are reached.
        self._to_reach: tuple[datetime, Offsets] | None = None

    async def run(self) -> None:
        self._topic = await self._opened.enter_async_context(self._open())
        self._generation = await self._topic.generation()
        await self._check(verify=True)
        await run_together(self._read(), self._report())

    def _open(self) -> AbstractAsyncContextManager[UserTopic]:
        source, installation = self._source, self._context.installation
        return open_user_topic(
            installation.bus, source.name, installation.settings, source.servers, source.secret
        )

    def _stored_position(self) -> Position | None:
        return self._context.view().get(
            POSITIONS, f"{self._context.workflow}/{self._context.source}"
        )

    def _position(self) -> Position:
        if (position := self._stored_position()) is None:
            raise HeadraceError("A deploy has removed the trigger.")
        return position

    async def _read(self) -> None:
        context = self._context
        while True:
            if self._seconds_to_check() <= 0:
                await self._check()
                await self._retry()
            if not self._is_held():
                await self._reread()
            if self._is_held() or not self._exists:
                await context.next_commit(self._seconds_to_check())
            else:
                await self._advance()
            if self._exists:  # only now, or a registry that is down would come and go as an error
                await context.report_health()
            await self._report_caught_up()

    def _seconds_to_check(self) -> float:
        if self._discard():
            return 0
        is_asked = not self._to_reach and self._context.is_asked_to_catch_up(datetime.now(UTC))
        return (
            self._checked_at + (_PROMPT_CHECK_SECONDS if is_asked else _CHECK_SECONDS) - monotonic()
        )

    async def _report_caught_up(self) -> None:
        if self._to_reach:
            (time, ends), offsets = self._to_reach, self._position().offsets
            if all(offsets.get(number, 0) >= end for number, end in ends.items()):
                self._to_reach = None
                await self._context.report_caught_up(time)

    async def _tell(self, event: FromWatcher) -> None:
        if reason := await self._context.hand_over(event):
            raise HeadraceError(reason)

    async def _offer(
        self, start: Offsets, end: Offsets, records: list[Decoded], *, is_reread: bool = False
    ) -> None:
        """If the step fails, half as many are tried, until the one at fault is a dead letter."""
        most = _RECORDS_PER_STEP
        while True:
            if len(records) > most:
                records = records[:most]
                end = start | {it.record.partition.number: it.record.offset + 1 for it in records}
            read = TopicRead(*self._names, start, end, records, is_reread)
            if end == start or not (reason := await self._context.hand_over(read)):
                return
            if len(records) > 1:
                most = len(records) // 2
            elif records and not isinstance(records[0].event, str):
                records = [Decoded(records[0].record, reason)]
            else:
                raise HeadraceError(reason)

    def _is_held(self) -> bool:
        context = self._context
        return bool(topic_records.reason_to_wait(context.view(), context.workflow, context.source))

    def _discard(self) -> str | None:
        discard = self._context.view().get(DISCARDS, self._context.workflow)
        is_waiting = discard and self._context.source in discard.unchecked
        return discard.then.request if discard and is_waiting else None

    async def _check(self, *, verify: bool = False) -> None:
        """Tell the core where the topic now starts and ends, and whether it has been cut short."""
        discard, began = self._discard(), datetime.now(UTC)
        extent = await self._topic.extent()
        await self._require_unchanged()
        self._exists, self._checked_at = extent is not None, monotonic()
        if (position := self._stored_position()) is None:
            start = await self._first_position(extent)
            await self._tell(TopicChecked(*self._names, extent, start))
            position = self._position()
        cut_to = await self._find_cuts(position, extent, verify=verify) if extent else {}
        if discard or cut_to or (extent and _is_news(extent, position)):
            await self._tell(TopicChecked(*self._names, extent, None, cut_to, discard))
        if cut_to:
            raise _Changed
        if self._context.is_asked_to_catch_up(began):
            self._to_reach = self._to_reach or (began, extent.ends if extent else {})
        if extent is None:
            where = self._source.servers or self._context.installation.bus.address
            await self._context.report_health(
                f"The topic {self._source.name} does not exist at {where}. It will be read from "
                "its start once it does."
            )
        self._context.has_checked.set()

    async def _first_position(self, extent: Extent | None) -> TopicStart:
        """The deploy has found it, unless it could not reach the topic."""
        deployed = self._context.view().get(DEPLOYED, self._context.workflow)
        since = deployed.since.get(self._context.source) if deployed else None
        if since and since.topic_start:
            return since.topic_start
        if extent is None:
            return TopicStart(None, {})
        if self._source.start == "earliest":
            return TopicStart(extent.id, extent.starts)
        return TopicStart(extent.id, await self._topic.offsets_at(self._context.since.timestamp()))

    async def _find_cuts(self, position: Position, extent: Extent, *, verify: bool) -> Offsets:
        """A partition may have grown past the position again, so `verify` compares records."""
        if position.topic_id and extent.id and position.topic_id != extent.id:
            return {}
        cut = {n for n, end in extent.ends.items() if end < position.offsets.get(n, 0)}
        marks = position.last_read if verify else {}
        unverified = {
            n: mark.offset
            for n, mark in marks.items()
            if n in extent.ends and extent.starts[n] <= mark.offset < extent.ends[n]
        }
        while unverified:
            records, reached = await self._topic.fetch(unverified, _FETCH_SECONDS)
            for each in records:
                mark = marks[number := each.partition.number]
                if each.offset == mark.offset and topic_records.mark_of(each) != mark:
                    cut.add(number)
            if reached == unverified and await self._topic.extent() != extent:
                raise _Changed
            unverified = {n: at for n, at in unverified.items() if reached[n] == at}
        cut_to = {}
        for number in sorted(cut):
            last = position.last_read.get(number)
            # Kafka's timestamps are whole milliseconds.
            newer = last.time + 0.0015 if last else self._context.since.timestamp()
            first_newer = (await self._topic.offsets_at(newer))[number]
            cut_to[number] = min(first_newer, position.offsets[number])
        return cut_to

    async def _require_unchanged(self) -> None:
        if await self._topic.generation() != self._generation:
            raise _Changed

    async def _fetch(
        self, topic: UserTopic, start: Offsets, seconds: float
    ) -> tuple[list[Delivery], Offsets]:
        records, end = await topic.fetch(start, seconds)
        if end != start:
            await self._require_unchanged()
        return records, end

    async def _advance(self) -> None:
        position = self._position()
        self._span = self._span.from_on(position.offsets)
        if not self._span.records:
            seconds = _FETCH_SECONDS_BETWEEN_REREADS if position.set_aside else _FETCH_SECONDS
            await self._fetch_more(seconds)
        offering = self._offer(*self._span)
        if _RECORDS_PER_STEP // 4 <= len(self._span.records) <= _RECORDS_PER_STEP:
            # More are likely to follow, and can be decoded while the commit is waited for.
            await wait_for_all(offering, self._fetch_more(0))
        else:
            await offering

    async def _fetch_more(self, seconds: float) -> None:
        start, end, records = self._span
        fetched, end = await self._fetch(self._topic, end, seconds)
        self._span = _Span(start, end, records + await self._decoder.decode(fetched))

    async def _reread(self) -> None:
        """The keys that are set aside and have room take turns to say where from."""
        set_aside = self._position().set_aside
        hot = back_pressure.load_of(self._context.view(), self._context.workflow).hot_keys
        if not self._exists or not (keys := [key for key in set_aside if key not in hot]):
            return
        spans = set_aside[keys[next(self._rereads) % len(keys)]]
        start = {number: span.first for number, span in spans.items()}
        if not self._reread_span.covers(start):
            topic = self._rereading or await self._opened.enter_async_context(self._open())
            self._rereading = topic
            fetched, end = await self._fetch(topic, start, _FETCH_SECONDS)
            self._reread_span = _Span(start, end, await self._decoder.decode(fetched))
        await self._offer(*self._reread_span.from_on(start), is_reread=True)

    async def _retry(self) -> None:
        prefix = topic_records.retries_prefix(self._context.workflow, self._context.source)
        for key, retry in list(self._context.view().scan(RETRIES, prefix)):
            partition = Partition(self._source.name, retry.partition)
            headers = msgspec.msgpack.decode(retry.headers)
            record = Delivery(partition, retry.offset, retry.key, retry.value, headers, retry.time)
            (decoded,) = await self._decoder.decode([record])
            await self._tell(RetryDecoded(*self._names, key, decoded))

    async def _report(self) -> None:
        """Only lag tools read these offsets, so a failure is logged, and once."""
        group = f"{self._context.installation.settings.namespace}.topics.{self._context.workflow}"
        group += ":waits" * self._source.is_for_waits
        reported: Offsets = {}
        has_warned = False
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            if self._exists and (consumed := self._position().consumed) != reported:
                try:
                    await self._topic.report(group, consumed)
                    reported = consumed
                except Unreachable as error:
                    if not has_warned:
                        self._context.log.warning("offsets not reported", error=str(error))
                    has_warned = True


def _is_news(extent: Extent, position: Position) -> bool:
    consumed = position.consumed
    has_expired = any(consumed.get(n, -1) < start for n, start in extent.starts.items())
    return has_expired or (extent.id, extent.ends) != (position.topic_id, position.ends)
