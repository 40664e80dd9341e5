"""Which batches are compressed, as the broker stores them."""

import pytest
from aiokafka.record.memory_records import MemoryRecords

from headrace_events import topics
from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from tests.support.buses import values_in

READY, STATUS = Partition("task-ready", 0), Partition("task-status", 0)
STATE, LOGS = Partition("planner-state", 0), Partition("task-logs", 0)
NONE, GZIP, ZSTD = 0, 1, 4  # as Kafka numbers its codecs


@pytest.fixture
async def bus(kafka, namespace):
    async with open_bus(kafka.address, namespace, create=True) as bus:
        await bus.create([topics.BY_NAME[each.topic] for each in (READY, STATUS, STATE, LOGS)], 1)
        yield bus


async def codecs_in(bus, partition):
    stored = MemoryRecords(await bus._offsets._fetch_now(bus._clients.locate(partition), 0, 100))
    batches = iter(stored.next_batch, None)
    return [each.compression_type for each in batches if not each.is_control_batch]


async def test_large_batches_are_compressed_in_a_way_that_their_readers_know(bus, tmp_path):
    values = [b"small", b"large" * 1000]
    async with bus.own(STATE, tmp_path) as owner:
        for value in values:
            records = [Record(each, None, value) for each in (READY, STATUS, LOGS)]
            await owner.commit(records, {"key": value})
    for partition, codec in {READY: ZSTD, STATE: ZSTD, STATUS: GZIP, LOGS: NONE}.items():
        assert await values_in(bus, partition) == values
        assert await codecs_in(bus, partition) == [NONE, codec]


async def test_a_read_is_bounded_however_well_the_records_compress(bus):
    values = [b"%d" % number + b"x" * 100_000 for number in range(100)]
    await bus.publish([Record(READY, None, value) for value in values])
    async with bus.read({READY: 0}) as reader:
        reads = [batch async for batch in reader.until({READY: len(values)})]
    assert [each.value for batch in reads for each in batch] == values
    assert max(map(len, reads)) < 50
