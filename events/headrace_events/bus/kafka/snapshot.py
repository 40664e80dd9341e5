"""Copies every partition up to one consistent cut, though Kafka has no snapshots.

It reads until it has caught up, and then needs a moment at which no service commits. Every commit
writes to a changelog. So if no changelog has grown while the ends of all partitions were looked
up, and no transaction was left open, then each commit is wholly before those ends or wholly after.
If the services are too busy for that, they are fenced, and start again by themselves.

Runners and clients write without transactions, and do not stop for the cut. Whatever they write
first is looked up later, so that the cut has no effect without its cause.
"""

from collections.abc import Collection
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from itertools import groupby

from headrace_events import topics
from headrace_events.bus.checked_reader import read_checked
from headrace_events.bus.interface import Bus, Cut, Reader, TakeRecords
from headrace_events.bus.kafka import ownership
from headrace_events.bus.kafka.aiokafka_internals import Consumer
from headrace_events.bus.kafka.clients import Clients
from headrace_events.records import Partition, Positions
from headrace_events.system.aio import wait_for_all
from headrace_events.topics import Retention, Topic
from headrace_model.errors import Unreachable

_TRIES_WITHOUT_FENCING = 10
_TRIES = 60
_LOOKS_AT_RUNNERS = 10


async def snapshot(bus: Bus, clients: Clients, wanted: Collection[Topic], take: TakeRecords) -> Cut:
    layout = await bus.layout(wanted)
    partitions = [Partition(name, n) for name, count in layout.items() for n in range(count)]
    starts = await bus.starts(partitions)
    async with AsyncExitStack() as stack:
        reader = await stack.enter_async_context(read_checked(bus, starts))
        committed = await stack.enter_async_context(clients.started(clients.consumer()))
        copying = _Copying(bus, clients, committed, reader, take, await bus.ends(partitions))
        cut = await copying.up_to_a_cut()
    if await bus.layout(wanted) != layout:
        raise Unreachable("A topic was deleted or given more partitions meanwhile. Try again.")
    return cut


def _turn(partition: Partition) -> int:
    """The order of the look-ups."""
    topic = topics.BY_NAME[partition.topic]
    if topic is topics.RUNNERS:
        return 0
    if topic is topics.TASK_EVENTS:  # an attempt's end follows all that it wrote
        return 1
    if topic is topics.ACTIONS:  # a client audits what it has done
        return 2
    if topic is topics.BLOBS:
        return 5
    return 4 if topic is topics.DEPLOYMENTS or topic.retention is Retention.LATEST_PER_KEY else 3


class _Copying:
    def __init__(
        self,
        bus: Bus,
        clients: Clients,
        committed: Consumer,
        reader: Reader,
        take: TakeRecords,
        ends: Positions,
    ) -> None:
        self._bus = bus
        self._clients = clients
        self._committed = committed
        self._reader = reader
        self._take = take
        self._ends = ends
        self._first = sum(reader.positions.values())
        self._partitions = list(ends)
        self._changelogs = [each for each in ends if each.topic in topics.CHANGELOGS]

    async def up_to_a_cut(self) -> Cut:
        await self._copy(self._ends)
        await self._copy(await self._bus.ends(self._partitions))  # what has come meanwhile
        for tries in range(_TRIES):
            if cut := await self._find_cut(may_fence=tries >= _TRIES_WITHOUT_FENCING):
                await self._copy(cut.ends)
                # Otherwise records may have been trimmed before they were read.
                if await self._bus.starts(self._partitions) == cut.starts:
                    return cut
        raise Unreachable(
            f"The services at {self._bus.address} did not stand still for a moment in {_TRIES} "
            "tries. Try again, or stop them for the backup."
        )

    async def _find_cut(self, *, may_fence: bool) -> Cut | None:
        bus = self._bus
        if may_fence:
            await self._fence()
        ends = await bus.ends(self._changelogs)
        before = dict(ends)
        # Read now, as compaction may drop a row as soon as a later commit has replaced it.
        await self._copy(before)
        time, starts = datetime.now(UTC), await bus.starts(self._partitions)
        others = [each for each in self._partitions if each not in before]
        statuses, events, *later = (
            list(group) for _, group in groupby(sorted(others, key=_turn), _turn)
        )
        if (of_runners := await self._ends_at_one_moment(statuses, events)) is None:
            return None
        ends |= of_runners
        for group in later:
            ends |= await bus.ends(group)
        if await self._is_in_a_transaction(ends):
            if not may_fence:
                return None
            await self._fence()  # which ends it, unless it is another program's
        return Cut(time, starts, ends) if await bus.ends(self._changelogs) == before else None

    async def _ends_at_one_moment(
        self, statuses: list[Partition], events: list[Partition]
    ) -> Positions | None:
        """A runner's status claims an attempt before its events, and calls it over after them.

        So neither topic can be looked up first. One has to stand still while the other is.
        """
        earlier, last = await self._bus.ends(statuses), await self._bus.ends(events)
        for _ in range(_LOOKS_AT_RUNNERS):
            if (again := await self._bus.ends(earlier.keys())) == earlier:
                return earlier | last
            earlier, last = last, again
        return None

    async def _is_in_a_transaction(self, ends: Positions) -> bool:
        located = {self._clients.locate(each): end for each, end in ends.items()}
        async with self._clients.calling(on=ends):
            settled = await self._committed.end_offsets(list(located))
        return any(settled[each] < end for each, end in located.items())

    async def _fence(self) -> None:
        await wait_for_all(*(ownership.fence(self._clients, each) for each in self._changelogs))

    async def _copy(self, ends: Positions) -> None:
        self._ends = self._ends | ends
        async for batch in self._reader.until(ends):
            done = sum(self._reader.positions.values()) - self._first
            await self._take(batch, done, max(done, sum(self._ends.values()) - self._first))
