"""A reader gets its own process's records in memory, and others' from the file, as one log."""

import asyncio
import random

import pytest

from headrace_events.bus import open_bus
from headrace_events.bus.embedded import reader as embedded_reader
from headrace_events.bus.embedded.commit_signal import CommitSignal
from headrace_events.bus.embedded.log import Log
from headrace_events.records import Partition, Record
from headrace_events.topics import Retention, Topic

A, B = Partition("a", 0), Partition("a", 1)


@pytest.fixture
async def own(tmp_path):
    async with open_bus(str(tmp_path / "bus"), "test", create=True) as bus:
        await bus.create([Topic("a", Retention.ALL)], partitions=2)
        yield bus


@pytest.fixture
async def foreign(own, monkeypatch):
    """Writes as another process would that dies before each ring."""
    monkeypatch.setattr(CommitSignal, "notify", lambda self: None)
    async with open_bus(own.address, "test", create=False) as bus:
        yield bus


def values(deliveries):
    return [each.value for each in deliveries]


async def test_own_and_foreign_records_come_once_and_in_order(own, foreign, monkeypatch):
    monkeypatch.setattr(embedded_reader, "_BUFFER_RECORDS", 4)
    dice, written, read = random.Random(7), {A: 0, B: 0}, []
    async with own.read({A: 0, B: 0}) as reader:
        for _ in range(60):
            records = [Record(dice.choice([A, B]), None, b"") for _ in range(dice.randint(1, 3))]
            await dice.choice([own, own, foreign]).publish(records)
            for record in records:
                written[record.partition] += 1
            if dice.random() < 0.3:
                read += await reader.read(0)
        read += [each async for batch in reader.until(await own.ends([A, B])) for each in batch]
    for partition, count in written.items():
        assert [each.offset for each in read if each.partition == partition] == list(range(count))


@pytest.mark.parametrize(("bound", "most"), [("_BUFFER_RECORDS", 2), ("_BUFFER_BYTES", 20)])
async def test_a_slow_reader_holds_only_so_much_in_memory(own, monkeypatch, bound, most):
    monkeypatch.setattr(embedded_reader, bound, most)
    queried, read = [], Log.read
    monkeypatch.setattr(Log, "read", lambda log, *span: queried.append(span) or read(log, *span))
    sent = [b"%010d" % number for number in range(5)]
    async with own.read({A: 0}) as reader:
        for value in sent:
            await own.publish([Record(A, None, value)])
        assert values(await reader.read(0)) == sent
    assert queried == [(A, 2, 5)]


async def test_a_record_whose_ring_was_lost_is_found(own, foreign, monkeypatch):
    monkeypatch.setattr(embedded_reader, "_POLL_SECONDS", 0.05)
    async with own.read({A: 0}) as reader:
        assert await reader.read(0) == []
        await foreign.publish([Record(A, None, b"unrung")])
        assert values(await reader.read(20)) == [b"unrung"]


async def test_a_record_whose_writer_stopped_waiting_is_handed_over(own, monkeypatch):
    monkeypatch.setattr(embedded_reader, "_POLL_SECONDS", 3600)
    async with own.read({A: 0}) as reader:
        assert await reader.read(0) == []
        writing = asyncio.create_task(own.publish([Record(A, None, b"abandoned")]))
        await asyncio.sleep(0)
        writing.cancel()
        assert values(await reader.read(20)) == [b"abandoned"]
