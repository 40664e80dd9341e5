"""Which batches are compressed, as the broker stores them."""

import pytest
from aiokafka.record.memory_records import MemoryRecords

from headrace_events import topics
from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from tests.support.buses import values_in

READY, STATUS = Partition("task-ready", 0), Partition("task-status", 0)
STATE = Partition("planner-state", 0)
NONE, ZSTD = 0, 4  # as Kafka numbers its codecs


@pytest.fixture
async def bus(kafka, namespace):
    async with open_bus(kafka.address, namespace, create=True) as bus:
        await bus.create([topics.BY_NAME[each.topic] for each in (READY, STATUS, STATE)], 1)
        yield bus


async def codecs_in(bus, partition):
    stored = MemoryRecords(await bus._offsets._fetch_now(bus._clients.locate(partition), 0, 100))
    batches = iter(stored.next_batch, None)
    return [each.compression_type for each in batches if not each.is_control_batch]


async def test_only_large_batches_that_no_other_program_reads_are_compressed(bus, tmp_path):
    values = [b"small", b"large" * 1000]
    async with bus.own(STATE, tmp_path) as owner:
        for value in values:
            await owner.commit([Record(it, None, value) for it in (READY, STATUS)], {"key": value})
    for partition, codecs in {READY: [NONE, ZSTD], STATE: [NONE, ZSTD], STATUS: [NONE] * 2}.items():
        assert await values_in(bus, partition) == values
        assert await codecs_in(bus, partition) == codecs


async def test_a_read_is_bounded_however_well_the_records_compress(bus):
    values = [b"%d" % number + b"x" * 100_000 for number in range(100)]
    await bus.publish([Record(READY, None, value) for value in values])
    async with bus.read({READY: 0}) as reader:
        reads = [batch async for batch in reader.until({READY: len(values)})]
    assert [each.value for batch in reads for each in batch] == values
    assert max(map(len, reads)) < 50
