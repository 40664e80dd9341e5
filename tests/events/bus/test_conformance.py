"""What the bus interface promises. Every test runs on both buses."""

import asyncio
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from headrace_events.bus import open_bus, open_user_topic
from headrace_events.bus.interface import Fenced
from headrace_events.config.settings import Settings
from headrace_events.records import MAX_RECORD_BYTES, Partition, Record
from headrace_model.errors import Unreachable, UsageError
from tests.support.buses import A1, STATE, STATE_TOPIC, TOPICS, A, B, fetch_until, values_in
from tests.support.user_topics import KafkaTopic


@pytest.fixture
async def bus(bus_address, namespace):
    async with open_bus(bus_address, namespace, create=True) as bus:
        await bus.create(TOPICS, partitions=2)
        yield bus


def records(partition, *values):
    return [Record(partition, b"key", value) for value in values]


async def other_process(bus_address, namespace, *arguments):
    script = Path(__file__).with_name("other_process.py")
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        sys.executable, script, bus_address, namespace, *map(str, arguments), stdout=pipe
    )


async def test_creating_topics_again_changes_nothing(bus):
    await bus.publish(records(A, b"kept"))
    await bus.create(TOPICS, partitions=5)
    assert await bus.layout(TOPICS) == {"a": 2, "b": 1, "state": 2}
    assert await values_in(bus, A) == [b"kept"]


async def test_namespaces_do_not_see_each_other(bus, bus_address, namespace):
    async with open_bus(bus_address, f"{namespace}x", create=True) as other:
        assert await other.layout(TOPICS) == {}


async def test_a_partition_keeps_order_and_a_reader_starts_where_asked(bus):
    values = [b"%d" % number for number in range(1200)]
    offsets = await bus.publish(records(A, *values) + records(A1, b"elsewhere"))
    assert await values_in(bus, A) == values
    assert await values_in(bus, A, start=offsets[1000]) == values[1000:]


async def test_offsets_are_right_for_more_than_a_batch_holds(bus):
    await bus.publish(records(A, b"earlier"))
    sent = [Record((A, A1)[n % 2], None, b"%d" % n + b" " * 60_000) for n in range(24)]
    offsets = await bus.publish(sent)
    assert offsets == [n // 2 + (n % 2 == 0) for n in range(24)]
    assert await values_in(bus, A, start=1) == [each.value for each in sent[::2]]
    assert await values_in(bus, A1) == [each.value for each in sent[1::2]]


async def test_thousands_can_publish_at_once(bus):
    values = [b"%d" % number for number in range(3000)]
    offsets = await asyncio.gather(*(bus.publish(records(A, value)) for value in values))
    stored = await values_in(bus, A)
    assert len(stored) == len(values)
    assert [stored[offset] for (offset,) in offsets] == values


async def test_keys_headers_and_missing_values_arrive_unchanged(bus):
    sent = [Record(B, None, b"\xff", [("ce_id", b"1"), ("é", b"")]), Record(B, b"k", None, [])]
    await bus.publish(sent)
    async with bus.read({B: 0}) as reader:
        read = [each async for batch in reader.until(await bus.ends([B])) for each in batch]
    assert [Record(r.partition, r.key, r.value, list(r.headers)) for r in read] == sent


async def test_a_record_of_the_largest_size_passes(bus):
    await bus.publish(records(A, b"x" * MAX_RECORD_BYTES, b"after"))
    assert [len(value) for value in await values_in(bus, A)] == [MAX_RECORD_BYTES, 5]


async def test_a_waiting_reader_is_woken_by_another_process(bus, bus_address, namespace):
    async with bus.read({A: 0}) as reader:
        assert await reader.read(0) == []
        waiting = asyncio.create_task(reader.read(600))
        await (await other_process(bus_address, namespace, "publish", "p", 1)).wait()
        assert [each.value for each in await waiting] == [b"p 0"]


async def test_trimmed_records_are_gone_and_offsets_go_on(bus):
    offsets = await bus.publish(records(A, b"1", b"2", b"3"))
    await bus.trim({A: offsets[2]})
    assert await values_in(bus, A) == [b"3"]
    await bus.trim({A: offsets[2] + 1})
    assert await values_in(bus, A) == []
    assert await bus.publish(records(A, b"4")) == [offsets[2] + 1]


async def test_a_commit_changes_topics_and_state_together(bus, tmp_path):
    async with bus.own(STATE, tmp_path / "cache") as (state, commit):
        await commit(records(A, b"1") + records(B, b"2"), {"k/2": b"b", "k/1": b"a"})
        await commit([], {"k/2": None, "k/3": b"c", "other": b"d"})
        assert state.get("k/2") is None
        assert list(state.scan("k/")) == [("k/1", b"a"), ("k/3", b"c")]
    assert await values_in(bus, A) == [b"1"]
    assert await values_in(bus, B) == [b"2"]


async def test_a_commit_that_fails_part_way_leaves_no_trace(bus, tmp_path):
    fits = records(A, *[b"x" * 200_000] * 5)
    async with bus.own(STATE, tmp_path / "cache") as (_, commit):
        with pytest.raises(Unreachable):
            await commit(fits + records(B, b"x" * 2 * MAX_RECORD_BYTES), {"k": b"v"})
    async with bus.own(STATE, tmp_path / "cache") as (state, _):
        assert state.get("k") is None
    assert await values_in(bus, A) == []


async def test_a_new_owner_fences_the_stale_one(bus, tmp_path):
    async with bus.own(STATE, tmp_path / "cache") as stale:
        await stale.commit(records(A, b"before"), {"k": b"before"})
        async with bus.own(STATE, tmp_path / "cache") as owner:
            with pytest.raises(Fenced):
                await stale.commit(records(A, b"stale"), {"k": b"stale"})
            assert owner.state.get("k") == b"before"
            await owner.commit(records(A, b"after"), {"k": b"after"})
    assert await values_in(bus, A) == [b"before", b"after"]


async def test_an_early_reader_gets_what_is_stored_and_nothing_of_a_fenced_owner(bus, tmp_path):
    async with bus.read({A: 0}) as reader, bus.own(STATE, tmp_path / "stale") as stale:
        reader.read_early([A], Partition("state", 1))
        async with bus.own(STATE, tmp_path / "new") as owner:
            with pytest.raises(Fenced):
                await stale.commit(records(A, b"stale"), {})
            early, _ = await asyncio.gather(reader.read(20), owner.commit(records(A, b"new"), {}))
        early += [each async for batch in reader.until(await bus.ends([A])) for each in batch]
    async with bus.read({A: 0}) as reader:
        stored = [each async for batch in reader.until(await bus.ends([A])) for each in batch]
    assert early == stored
    assert [each.value for each in stored] == [b"new"]


async def test_owners_of_different_partitions_do_not_meet(bus, tmp_path):
    async with (
        bus.own(STATE, tmp_path) as first,
        bus.own(Partition("state", 1), tmp_path) as second,
    ):
        await first.commit([], {"k": b"0"})
        await second.commit([], {"k": b"1"})
        assert (first.state.get("k"), second.state.get("k")) == (b"0", b"1")


async def test_state_is_restored_after_the_cache_is_deleted(bus, tmp_path):
    entries = {f"k/{number:05}": b"%d" % number for number in range(2500)}
    async with bus.own(STATE, tmp_path / "cache") as (_, commit):
        await commit([], {**entries, "k/gone": b"x"})
        await commit([], {"k/gone": None})
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    async with bus.own(STATE, tmp_path / "cache") as (state, _):
        assert list(state.scan("k/")) == list(entries.items())


async def test_an_old_cache_catches_up_with_what_another_owner_did(bus, tmp_path):
    async with bus.own(STATE, tmp_path / "here") as (_, commit):
        await commit([], {"kept": b"1", "deleted": b"1"})
    async with bus.own(STATE, tmp_path / "there") as (_, commit):
        await commit([], {"added": b"2", "deleted": None})
    async with bus.own(STATE, tmp_path / "here") as (state, _):
        assert list(state.scan("")) == [("added", b"2"), ("kept", b"1")]


async def test_processes_that_publish_at_once_lose_and_reorder_nothing(bus, bus_address, namespace):
    peers = [await other_process(bus_address, namespace, "publish", name, 100) for name in "pqr"]
    assert [await each.wait() for each in peers] == [0, 0, 0]
    values = [value.decode().split() for value in await values_in(bus, A)]
    for name in "pqr":
        assert [int(number) for who, number in values if who == name] == list(range(100))


async def test_processes_that_fight_over_a_partition_count_each_number_once(
    bus, bus_address, namespace, tmp_path
):
    peers = [
        await other_process(bus_address, namespace, "count", tmp_path / name, 60) for name in "pqr"
    ]
    await peers[0].stdout.readline()
    peers[0].kill()
    assert [await each.wait() for each in peers][1:] == [0, 0]
    async with bus.own(STATE, tmp_path / "last") as (state, _):
        assert state.get("count") == b"60"
    assert await values_in(bus, A) == [b"%d" % number for number in range(1, 61)]


async def test_a_standby_takes_the_partitions_of_a_copy_that_leaves(bus):
    async with AsyncExitStack() as first_copy:
        first = await first_copy.enter_async_context(bus.join(STATE_TOPIC))
        assert await first.changed() == {0, 1}
        async with bus.join(STATE_TOPIC) as second:
            assert await second.changed() != {0, 1}
            await first_copy.aclose()
            while await second.changed() != {0, 1}:
                pass


@pytest.fixture
async def user_topic(request, bus, bus_address, namespace):
    """One partition, with the values 0 to 2,999."""
    name = f"{namespace}-orders"
    if bus_address.startswith("kafka"):
        KafkaTopic(request.getfixturevalue("kafka"), name).create()
    async with bus.user_topic(name) as topic:
        await topic.produce([(b"key", b"%d" % number) for number in range(3000)])
        yield topic


async def test_a_user_topic_gives_its_records_in_order_from_any_offset(user_topic):
    extent = await user_topic.extent()
    assert (extent.starts, extent.ends) == ({0: 0}, {0: 3000})
    for start in (2500, 0, 2999):
        fetched = await fetch_until(user_topic, {0: start}, extent.ends)
        assert [(each.offset, each.key, int(each.value)) for each in fetched] == [
            (number, b"key", number) for number in range(start, 3000)
        ]


async def test_a_fetch_at_or_past_the_end_gives_nothing_and_stays(user_topic):
    for offset in (3000, 5000):
        assert await user_topic.fetch({0: offset}, 0.05) == ([], {0: offset})


async def test_a_user_topic_follows_what_is_produced_with_tombstones(user_topic):
    generation = await user_topic.generation()
    fetching = asyncio.create_task(fetch_until(user_topic, {0: 3000}, {0: 3001}))
    await user_topic.produce([(b"gone", None)])
    assert [(each.key, each.value) for each in await fetching] == [(b"gone", None)]
    assert await user_topic.generation() == generation


async def test_a_user_topic_finds_offsets_by_time(user_topic):
    (last,) = await fetch_until(user_topic, {0: 2999}, {0: 3000})
    assert await user_topic.offsets_at(last.appended_at - 3600) == {0: 0}
    assert await user_topic.offsets_at(last.appended_at + 1) == {0: 3000}


async def test_our_own_topics_are_no_user_topics(bus, namespace):
    for name in (f"{namespace}.run-requests", f"{namespace}.tokens", "__consumer_offsets"):
        with pytest.raises(UsageError, match="'s own"):
            open_user_topic(bus, name, Settings(namespace=namespace))
