"""Reading given partitions from given offsets, with no consumer group deciding for us."""

from collections.abc import Collection

from headrace_events.bus.interface import Reader
from headrace_events.bus.kafka.aiokafka_internals import Consumer
from headrace_events.bus.kafka.clients import CALL_SECONDS, Clients, deliveries
from headrace_events.records import Delivery, Partition, Positions

# A fetch ends as soon as there is data, so a long one only makes idling cheap. But one sent while
# we are busy leaves out the partitions with buffered data, which then have to wait for it.
_WAITING_FETCH_MS, _BUSY_FETCH_MS = 2000, 250


class KafkaReader(Reader):
    def __init__(self, clients: Clients, consumer: Consumer, start: Positions) -> None:
        self.positions = dict(start)
        self._clients = clients
        self._consumer = consumer
        self._partitions = {clients.locate(partition): partition for partition in start}
        consumer.assign(list(self._partitions))
        for located, partition in self._partitions.items():
            consumer.seek(located, start[partition])

    async def read(self, seconds: float) -> list[Delivery]:
        self._consumer.set_fetch_wait(_WAITING_FETCH_MS)
        try:
            async with self._clients.calling(seconds + CALL_SECONDS, needs="Read"):
                # Take every partition at once: one left undrained would hold up its neighbours.
                fetched = await self._consumer.getmany(timeout_ms=seconds * 1000)
        finally:
            self._consumer.set_fetch_wait(_BUSY_FETCH_MS)
        for located, partition in self._partitions.items():
            if (position := self._consumer.known_position(located)) is not None:
                self.positions[partition] = position
        return [
            it for at, batch in fetched.items() for it in deliveries(self._partitions[at], batch)
        ]

    def take_interrupted(self) -> Collection[Partition]:
        return [self._partitions[each] for each in self._consumer.take_interrupted()]

    async def report(self, positions: Positions, note: str = "") -> None:
        offsets = {self._clients.locate(each): (at, note) for each, at in positions.items()}
        async with self._clients.calling(needs="Read"):
            await self._consumer.commit(offsets)
