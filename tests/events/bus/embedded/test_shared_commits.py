"""A service may read records before their commit, and what it makes of them joins that commit."""

import asyncio
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from headrace_events.bus import open_bus
from headrace_events.bus.checked_reader import read_checked
from headrace_events.bus.interface import Fenced, InputNotCommitted
from headrace_events.records import MAX_RECORD_BYTES, Partition, Record
from headrace_model.errors import Unreachable
from tests.support.buses import A1, STATE, TOPICS, A, B, refuse_next_commit, values_in

OTHER_STATE = Partition("state", 1)


@pytest.fixture
async def bus(tmp_path):
    async with open_bus(str(tmp_path / "bus"), "test", create=True) as bus:
        await bus.create(TOPICS, partitions=2)
        yield bus


@pytest.fixture
async def foreign(bus):
    """With connections and a lock of its own, as another process has."""
    async with open_bus(bus.address, "test", create=False) as other:
        yield other


@asynccontextmanager
async def service(bus, changelog=STATE, source=A):
    async with bus.own(changelog, Path()) as owner, read_checked(bus, {source: 0}) as reader:
        reader.read_early([source], changelog)
        yield owner, reader


async def copy_once(owner, reader, to):
    (read,) = await reader.read(20)
    await owner.commit([Record(to, None, read.value)], {"last": read.value})


async def read_while_open(bus, reader):
    """Gives the task that publishes a record, and the record, which is not committed yet."""
    publishing = asyncio.create_task(bus.publish([Record(A, None, b"early")]))
    (read,) = await reader.read(20)
    assert not publishing.done()
    return publishing, read


async def test_a_record_passes_two_services_in_one_commit(bus):
    statements = []
    async with service(bus) as first, service(bus, OTHER_STATE, A1) as second:
        bus._database._writer.raw.set_trace_callback(statements.append)
        await asyncio.gather(
            copy_once(*first, A1), copy_once(*second, B), bus.publish([Record(A, None, b"x")])
        )
    assert statements.count("COMMIT") == 1
    assert [await values_in(bus, each) for each in (A, A1, B)] == [[b"x"]] * 3


async def test_nobody_else_sees_a_record_before_its_commit(bus, foreign):
    async with service(bus) as (_, reader), bus.read({A: 0}) as plain:
        publishing, read = await read_while_open(bus, reader)
        assert await bus.ends([A]) == await foreign.ends([A]) == {A: 0}
        assert await plain.read(0) == []
        await publishing
        assert await plain.read(20) == [read]
        assert await reader.read(0) == []  # it is not given twice, nor taken for a loss


async def test_a_failed_commit_takes_with_it_all_that_built_on_it(bus):
    async with service(bus) as first, service(bus, OTHER_STATE, A1) as second:
        refuse_next_commit(bus)
        work = copy_once(*first, A1), copy_once(*second, B), bus.publish([Record(A, None, b"x")])
        outcomes = await asyncio.gather(*work, return_exceptions=True)
        assert [type(each) for each in outcomes] == [Unreachable] * 3
        assert first[0].state.get("last") is second[0].state.get("last") is None
    assert await bus.ends([A, A1, B]) == {A: 0, A1: 0, B: 0}


async def test_a_slow_service_cannot_commit_what_it_made_of_a_failed_commit(bus):
    async with service(bus) as (owner, reader), bus.own(OTHER_STATE, Path()) as bystander:
        refuse_next_commit(bus)
        publishing, _ = await read_while_open(bus, reader)
        with pytest.raises(Unreachable):
            await publishing
        with pytest.raises(InputNotCommitted):
            await owner.commit([Record(B, None, b"early")], {})
        with pytest.raises(InputNotCommitted):
            await reader.read(0)
        await bystander.commit([Record(B, None, b"bystander")], {})
    async with service(bus) as again:
        await asyncio.gather(copy_once(*again, B), bus.publish([Record(A, None, b"again")]))
    assert await values_in(bus, B) == [b"bystander", b"again"]


async def test_a_slow_service_holds_up_no_writer(bus, foreign):
    async with service(bus) as (owner, reader):
        publishing, read = await read_while_open(bus, reader)
        assert await foreign.publish([Record(A, None, b"foreign")]) == [1]
        assert await publishing == [read.offset] == [0]
        await owner.commit([Record(B, None, read.value)], {})
        assert [each.value for each in await reader.read(20)] == [b"foreign"]


async def test_a_record_that_another_process_wrote_in_between_is_not_skipped(bus, foreign):
    async with service(bus) as (_, reader):
        for number, writer in enumerate([bus, foreign, bus]):
            await writer.publish([Record(A, None, b"%d" % number)])
        read = [each async for batch in reader.until(await bus.ends([A])) for each in batch]
    assert read == await foreign.stored(A, 0, 3)


@pytest.mark.parametrize("is_fenced", [True, False])
async def test_a_service_whose_commit_is_refused_leaves_its_input_as_it_was_read(
    bus, foreign, is_fenced
):
    async with service(bus) as (owner, reader):
        if is_fenced:
            async with foreign.own(STATE, Path()):
                pass
        publishing, read = await read_while_open(bus, reader)
        value = b"x" if is_fenced else b"x" * (MAX_RECORD_BYTES + 1)
        with pytest.raises(Fenced if is_fenced else Unreachable):
            await owner.commit([Record(B, None, value)], {"last": b"x"})
        await publishing
        assert owner.state.get("last") is None
    assert await foreign.stored(A, 0, 9) == [read]


async def test_services_that_answer_each_other_for_ever_still_commit(bus):
    async def keep_copying(owner, reader, to):
        while True:
            await copy_once(owner, reader, to)

    async with service(bus) as first, service(bus, OTHER_STATE, A1) as second:
        both = asyncio.gather(keep_copying(*first, A1), keep_copying(*second, A))
        async with bus.read({A: 5}) as plain:
            await bus.publish([Record(A, None, b"x")])
            async for _ in plain.until({A: 6}):
                pass
        both.cancel()
        await asyncio.wait([both])
    assert len(await values_in(bus, A)) > 5


async def test_a_process_that_is_killed_before_the_commit_leaves_no_trace(bus):
    script = Path(__file__).parents[1] / "other_process.py"
    arguments = script, bus.address, "test", "die_while_copying", "cache", "0"
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments)
    assert await process.wait() == -signal.SIGKILL
    assert await bus.committed(STATE, "last") is None
    assert await bus.publish([Record(A, None, b"x"), Record(B, None, b"x")]) == [0, 0]
