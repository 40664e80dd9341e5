"""The bus's seam over the simulated cluster, as one process sees it."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from pathlib import Path

from headrace_events.bus.interface import Bus, Fenced, Owner
from headrace_events.bus.interface import Reader as SeamReader
from headrace_model.errors import Unreachable
from headrace_testing.driver import State
from tests.faults.simulation.scheduler import later, seconds

_RETRY_SECONDS = 0.25
LATEST_LANDING = 1  # in seconds, of a write that got no answer


class SimulatedBus:
    address, cache_root = "simulated", Path()
    publish_in_stages = Bus.publish_in_stages
    cached_states, drop_set_aside = Bus.cached_states, Bus.drop_set_aside

    def __init__(self, cluster, process):
        self.cluster = cluster
        self.process = process

    def _refuses(self, topics):
        refused = self.cluster.refused_topics | self.process.refused_topics
        return self.cluster.refuses_writes or not refused.isdisjoint(topics)

    async def reach(self, to_write=()):
        """One way across the network. In an outage, a call hangs for a while and then fails."""
        cluster, process = self.cluster, self.process
        await asyncio.sleep(cluster.latency())
        deadline = seconds() + cluster.random.choice((0.5, 3, 20))
        while cluster.is_down or process.is_cut_off or (to_write and self._refuses(to_write)):
            if process.is_dead or seconds() > deadline:
                raise Unreachable("The bus gave no answer.")
            await asyncio.sleep(_RETRY_SECONDS)
        if process.is_dead:
            raise Unreachable("This process is dead.")

    def fails(self):
        return self.cluster.random.random() < self.cluster.failure_rate

    async def publish(self, records):
        await self.reach([record.partition.topic for record in records])
        if self.fails():
            self._land_some(records)
            raise Unreachable("The bus gave no answer to a write.")
        offsets = [self.cluster.append(record) for record in records]
        await self.reach()
        return offsets

    def _land_some(self, records):
        """Each partition gets all, none or the first few, and perhaps only after the retry."""
        random = self.cluster.random
        self.cluster.seen["publishes of unknown outcome"] += 1
        by_partition = groupby(sorted(records, key=lambda r: r.partition), lambda r: r.partition)
        for batch in (list(group) for _, group in by_partition):
            landing = batch[: random.randint(0, len(batch) + 1)]
            delay = random.choice((0, 0, LATEST_LANDING))
            later(delay, lambda some=landing: [*map(self.cluster.append, some)])

    async def ends(self, partitions):
        await self.reach()
        return {each: len(self.cluster.logs[each].entries) for each in partitions}

    async def starts(self, partitions):
        await self.reach()
        return {each: self.cluster.logs[each].start for each in partitions}

    async def layout(self, topics):
        await self.reach()
        return {each.name: self.cluster.partitions if each.is_partitioned else 1 for each in topics}

    async def stored(self, partition, start, end):
        await self.reach()
        log = self.cluster.logs[partition]
        return list(filter(None, log.entries[start:end])) if start >= log.start else []

    async def committed(self, changelog, key):
        await self.reach()
        return self.cluster.states[changelog].get(key)

    async def reported(self, group, partitions):
        await self.reach()
        offsets = self.cluster.group_offsets[group]
        return {each: offsets[each] for each in partitions if each in offsets}

    async def trim(self, before):
        await self.reach([partition.topic for partition in before])
        self.cluster.seen["trims"] += 1
        for partition, offset in before.items():
            log = self.cluster.logs[partition]
            if offset <= len(log.entries):
                log.start = max(log.start, offset)

    @asynccontextmanager
    async def read(self, start, group=None):
        await self.reach()
        reader = Reader(self, start, group)
        try:
            yield reader
        finally:
            for log in reader.logs.values():
                del log.waiters[reader.news]

    @asynccontextmanager
    async def join(self, changelog):
        await self.reach()
        member = self.cluster.join(changelog, self.process)
        try:
            yield Membership(self, member)
        finally:
            self.cluster.leave(changelog, member)

    @asynccontextmanager
    async def own(self, changelog, cache):
        await self.reach([changelog.topic])
        epoch = self.cluster.take_over(changelog)
        await self.reach()
        state = State(self.cluster.states[changelog])  # no disk outlives an owner
        yield Owner(state, Writer(self, changelog, epoch, state).commit)


class Reader(SeamReader):
    def __init__(self, bus, start, group):
        self.positions = dict(start)
        self.news = asyncio.Event()
        self.logs = {partition: bus.cluster.logs[partition] for partition in start}
        self._bus = bus
        self._group = group
        self._cuts = {partition: log.cut_at for partition, log in self.logs.items()}
        for log in self.logs.values():
            log.waiters[self.news] = None

    def take_interrupted(self):
        before, self._cuts = self._cuts, {each: log.cut_at for each, log in self.logs.items()}
        return [each for each in before if before[each] != self._cuts[each]]

    def _behind(self):
        return [each for each, log in self.logs.items() if self.positions[each] < log.stable_end]

    async def read(self, seconds):
        self.news.clear()
        for partition, log in self.logs.items():
            if self.positions[partition] > len(log.entries):  # as the real client does
                self.positions[partition] = log.start
        if seconds > 0 and not self._behind():
            alarm = later(seconds, self.news.set)
            await self.news.wait()
            alarm.cancel()
        # Without waiting, a client has only what it happens to have fetched already.
        is_too_soon = seconds <= 0 and self._bus.cluster.random.random() < 0.7
        if is_too_soon or not (behind := self._behind()):
            await asyncio.sleep(0)
            return []
        # As with the real client, a read in an outage is not an error. It only finds nothing.
        with suppress(Unreachable):
            await self._bus.reach()
            await self._hang()
            random = self._bus.cluster.random
            chosen = random.sample(behind, random.randint(1, len(behind)))
            taken = [each for partition in chosen for each in self._take(partition)]
            await asyncio.sleep(0)  # a pause can fall between the read and its use
            return taken
        return []

    async def _hang(self):
        if (left := self._bus.process.reads_from - seconds()) > 0:
            await asyncio.sleep(left)

    def _take(self, partition):
        log = self.logs[partition]
        start = max(self.positions[partition], log.start)
        most = self._bus.cluster.random.choice((2, 500, 500, 500))
        self.positions[partition] = end = max(start, min(log.stable_end, start + most))
        return filter(None, log.entries[start:end])

    async def report(self, positions, note=""):
        await self._bus.reach()
        self._bus.cluster.group_offsets[self._group] |= {
            p: (at, note) for p, at in positions.items()
        }


class Membership:
    def __init__(self, bus, member):
        self._bus = bus
        self._member = member

    async def changed(self):
        await self._member.assigned.wait()
        self._member.assigned.clear()
        await self._bus.reach()
        return self._member.share


class Writer:
    def __init__(self, bus, changelog, epoch, state):
        self._bus = bus
        self._changelog = changelog
        self._epoch = epoch
        self._state = state

    async def commit(self, records, changes):
        bus, cluster = self._bus, self._bus.cluster
        await self._reach_as_owner(*(record.partition.topic for record in records))
        transaction = cluster.begin(self._changelog, records, changes)
        await self._reach_as_owner()
        if bus.fails():
            cluster.seen["commits of unknown outcome"] += 1
            if cluster.random.random() < 0.6:
                later(cluster.latency(), cluster.end, self._changelog, transaction, "committed")
            raise Unreachable("The bus gave no answer to a commit.")
        cluster.end(self._changelog, transaction, "committed")
        await bus.reach()
        if transaction.verdict != "committed":
            raise Fenced("The transaction was aborted.")
        self._state.apply(changes)

    async def _reach_as_owner(self, *topics):
        await self._bus.reach([self._changelog.topic, *topics])
        if not self._bus.cluster.is_owner(self._changelog, self._epoch):
            self._bus.cluster.seen["stale owners fenced"] += 1
            raise Fenced("Another process has taken over this partition.")
