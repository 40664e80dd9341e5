"""Every record keeps its partition, offset and time, so that no stored reference has to change."""

import asyncio
import random
from itertools import count

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions
from msgspec.structs import replace

from headrace_events import topics
from headrace_events.backups import file as backup_file
from headrace_events.backups import taking
from headrace_events.backups.taking import COPIED
from headrace_events.bus import open_bus
from headrace_events.bus.interface import Fenced
from headrace_events.bus.kafka import snapshot
from headrace_events.installation.installation import connect
from headrace_events.records import Delivery, Partition, Record
from headrace_events.system.aio import cancel_and_wait, wait_for_all
from headrace_events.topics import Retention
from headrace_model.errors import Unreachable, UsageError
from tests.support.backups import back_up, contents, ignore, restore
from tests.support.buses import fetch_until

STATE = Partition("planner-state", 0)
REQUESTS = Partition("run-requests", 0)
integration = pytest.mark.integration


async def fill(settings):
    """Every topic, with commits' markers, replaced keys, deletions and trimmed starts."""
    pick = random.Random(1)
    async with connect(settings, create=True) as installation:
        bus = installation.bus
        logs = [each for each in COPIED if each.name not in topics.CHANGELOGS]
        partitions = [each for topic in logs for each in installation.partitions(topic)]
        async with bus.own(STATE, installation.cache_folder()) as owner:
            for turn in range(4):
                records = [
                    Record(each, b"%d" % pick.randrange(3), pick.randbytes(9), [("h", b"1")])
                    for each in partitions
                    for _ in range(pick.randint(1, 2))
                ]
                await owner.commit(records, {f"é{turn}": b"new", f"é{turn - 2}": None})
        await bus.publish([Record(REQUESTS, None, bytes(900_000)) for _ in range(3)])
        await bus.publish([Record(Partition("variables", 0), b"0", None)])
        trimmed = [it for it in partitions if topics.named(it.topic).retention is Retention.ALL]
        await bus.trim({it: pick.randrange(4) for it in trimmed} | {REQUESTS: 1})
        await bus.trim(await bus.ends([Partition("runners", 0)]))


def test_only_the_identity_and_what_expires_are_left_out():
    assert set(topics.ALL) - set(COPIED) == {
        topics.INSTALLATION,
        topics.REPLIES,
        topics.IDEMPOTENCY_KEYS,
    }


@pytest.mark.parametrize(
    "kinds",
    [
        "embedded embedded",
        pytest.param("kafka embedded", marks=integration),
        pytest.param("kafka kafka embedded kafka", marks=integration),
        pytest.param("embedded kafka embedded embedded", marks=integration),
    ],
)
async def test_every_topic_is_the_same_after_each_move(kinds, new_bus, file):
    source, *targets = [new_bus(kind, partitions=2) for kind in kinds.split()]
    await fill(source)
    original = await contents(source)
    assert original[STATE] == {"é2": b"new", "é3": b"new"}
    for target in targets:
        await back_up(source, file, overwrite=True)
        await restore(target, file)
        restored = await contents(source := target)
        for partition, expected in original.items():
            if topics.named(partition.topic).retention is Retention.LATEST_PER_KEY:
                expected, restored[partition] = compacted(expected), compacted(restored[partition])
            assert restored[partition] == expected, partition


def compacted(content):
    if isinstance(content, dict):
        return content
    end, records = content
    return end, {record[1]: record for record in records}


@integration
async def test_partitions_with_unlike_gaps_are_loaded_together(new_bus):
    pick, settings = random.Random(1), new_bus("kafka")
    offsets = {
        Partition("task-status", number): sorted(pick.sample(range(40), count))
        for number, count in enumerate((0, 1, 5, 20, 35, 40))
    }

    async def load(partition, step):
        for end in range(step, 41, step):
            own = (at for at in offsets[partition] if end - step <= at < end)
            records = [Delivery(partition, at, None, b"%d" % at, (), 1.0) for at in own]
            await loader.write(partition, records, end)

    async with open_bus(settings.bus, settings.namespace, create=True) as bus:
        async with bus.loader() as loader:
            await loader.create([topics.TASK_STATUS], len(offsets))
            await wait_for_all(*map(load, offsets, (40, 10, 20, 40, 8, 40)))
        ends = await bus.ends(offsets)
        assert ends == dict.fromkeys(offsets, 40)
        async with bus.read(dict.fromkeys(offsets, 0)) as reader:
            found = [it async for batch in reader.until(ends) for it in batch]
    assert sorted((it.partition, it.offset, int(it.value)) for it in found) == [
        (partition, at, at) for partition, own in offsets.items() for at in own
    ]


@integration
@pytest.mark.parametrize("kind", ["embedded", "kafka"])
async def test_a_position_on_a_marker_is_not_taken_for_lost_records(kind, new_bus, file):
    source, target = new_bus("kafka", partitions=1), new_bus(kind)
    async with connect(source, create=True) as installation:
        async with installation.bus.own(STATE, installation.cache_folder()) as owner:
            for value in (b"handled", b"waiting"):
                await owner.commit([Record(REQUESTS, None, value)], {"row": value})
        await installation.bus.trim({REQUESTS: 1})
    await back_up(source, file)
    await restore(target, file)
    async with connect(target) as installation:
        assert await installation.bus.starts([REQUESTS]) == {REQUESTS: 1}
    _, [(mark, _, value, _)] = (await contents(target))[REQUESTS]
    assert (mark.offset, value) == (2, b"waiting")


@integration
@pytest.mark.parametrize("kind", ["embedded", "kafka"])
async def test_what_other_programs_did_to_asset_updates_is_kept(kind, kafka, new_bus, file):
    source, target = new_bus("kafka", partitions=1), new_bus(kind)
    async with connect(source, create=True):
        name, options = f"{source.namespace}.asset-updates", {"bootstrap.servers": kafka.servers}
    admin = AdminClient(options)
    admin.create_partitions([NewPartitions(name, 3)])[name].result()
    producer = Producer(
        options | {"transactional.id": name, "compression.type": "gzip", "message.max.bytes": 2**22}
    )
    while len(producer.list_topics(name).topics[name].partitions) < 3:
        await asyncio.sleep(0.05)
    producer.init_transactions()
    for value in (b"aborted", bytes(2_000_000), b"aborted", b"last"):
        producer.begin_transaction()
        producer.produce(name, value, partition=2, headers=[("empty", None)], timestamp=1000)
        producer.flush()
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)()
    await back_up(source, file)
    await restore(target, file)
    added = Partition("asset-updates", 2)
    _, records = (await contents(target))[added]
    assert records == (await contents(source))[added][1]
    assert [(it.offset, len(value)) for it, _, value, _ in records] == [(2, 2_000_000), (6, 4)]


@integration
async def test_a_local_topic_becomes_one_of_kafka_unless_that_has_one(new_bus, file):
    source, first, second = new_bus(), new_bus("kafka"), new_bus("kafka")
    name = f"shop-{source.namespace}"
    async with (
        connect(source, create=True) as installation,
        installation.bus.user_topic(name) as it,
    ):
        await it.produce([(b"k", b"1"), (None, b"2")])
    await back_up(source, file)
    await restore(first, file)
    with pytest.raises(UsageError, match=f"--skip-topic {name}"):
        await restore(second, file)
    await restore(second, file, skip_topics=[name])
    async with connect(first) as installation, installation.bus.user_topic(name) as it:
        assert (await it.extent()).ends == {0: 2}
        records = await fetch_until(it, {0: 0}, {0: 2})
    assert [(each.key, each.value) for each in records] == [(b"k", b"1"), (None, b"2")]


class Interrupted(Exception):
    pass


@pytest.mark.parametrize("kind", ["embedded", pytest.param("kafka", marks=integration)])
async def test_an_interrupted_restore_cannot_be_served_and_can_be_repeated(kind, new_bus, file):
    source, target = new_bus(partitions=1), new_bus(kind)
    await fill(source)
    await back_up(source, file)

    def interrupt(stage, done, total):
        if stage == "Restoring" and done > total * 0.8:
            raise Interrupted

    for _ in range(2):
        with pytest.raises(Interrupted):
            await restore(target, file, interrupt)
        for create in (False, True):
            with pytest.raises(Unreachable, match="run `headrace restore` again"):
                async with connect(target, create=create):
                    pass
    await restore(target, file)
    assert await contents(target) == await contents(source)


async def pass_numbers_on(settings, number, inbox, outboxes):
    """As a service does: each commit stores how far it has read and written, and writes."""
    async with connect(settings) as installation:
        bus, changelog = installation.bus, Partition("planner-state", number)
        while True:
            try:
                async with bus.own(changelog, installation.cache_folder()) as owner:
                    sent, read = map(int, (owner.state.get("row") or b"0 0").split())
                    async with bus.read({inbox: read}) as reader:
                        for value in count(sent + 1):
                            read = max([read, *(it.offset + 1 for it in await reader.read(0))])
                            records = [Record(each, None, b"%d" % value) for each in outboxes]
                            await owner.commit(records, {"row": b"%d %d" % (value, read)})
            except (Fenced, Unreachable):
                await asyncio.sleep(1)


async def write_effects_after_causes(settings):
    """As a runner does, with no transaction."""
    async with connect(settings) as installation:
        for value in count():
            for topic in ("blobs", "task-logs", "task-events", "runners"):
                await installation.bus.publish([Record(Partition(topic, 0), b"%d" % value, b"1")])


def stored_in(file):
    with backup_file.reading(file) as reader:
        manifest = reader.check(lambda *progress: None)
        ends = {Partition(it.topic, it.number): it.end for it in manifest.partitions}
        records = [
            it for frame in reader.frames() for it in frame if it.offset < ends[it.partition]
        ]
    return {each: [it for it in records if it.partition == each] for each in ends}, ends


@pytest.mark.parametrize("kind", ["embedded", pytest.param("kafka", marks=integration)])
async def test_a_backup_under_load_has_whole_commits_and_no_effect_without_its_cause(
    kind, new_bus, file
):
    source = new_bus(kind, partitions=2)
    inboxes = [Partition("run-requests", number) for number in range(2)]
    outboxes = [[inboxes[1 - n], Partition("run-status", n)] for n in range(2)]
    async with connect(source, create=True) as installation:
        writers = [pass_numbers_on(source, n, inboxes[n], outboxes[n]) for n in range(2)]
        tasks = [asyncio.create_task(it) for it in (*writers, write_effects_after_causes(source))]
        try:
            for _ in range(2):
                ends = await installation.bus.ends(inboxes)
                async with installation.bus.read(ends) as reader:
                    while not reader.reached({it: end + 10 for it, end in ends.items()}):
                        await reader.read(1)
                await back_up(source, file, overwrite=True)
                records, ends = stored_in(file)
                for n in range(2):
                    sent, read = map(int, records[Partition("planner-state", n)][-1].value.split())
                    assert read <= ends[inboxes[n]]
                    for each in outboxes[n]:
                        assert [int(it.value) for it in records[each]] == [*range(1, sent + 1)]
                chain = ("runners", "task-events", "task-logs", "blobs")
                counts = [len(records[Partition(topic, 0)]) for topic in chain]
                assert counts == sorted(counts)
        finally:
            await cancel_and_wait(*tasks)


@integration
@pytest.mark.parametrize(
    "looked_up", ["runners", pytest.param("task-events", marks=pytest.mark.long)]
)
async def test_a_cut_has_an_attempts_events_only_with_its_claim_and_its_release_only_with_them(
    looked_up, new_bus, file, monkeypatch
):
    statuses, events = Partition("runners", 0), Partition("task-events", 0)
    writes = [(statuses, b"claimed"), (events, b"ended"), (statuses, b"over")]
    async with connect(new_bus("kafka", partitions=1), create=True) as installation:
        bus, ends = installation.bus, installation.bus.ends

        async def run_an_attempt_after_the_look_up(partitions):
            found = await ends(partitions)
            while writes and {each.topic for each in partitions} == {looked_up}:
                partition, value = writes.pop(0)
                await bus.publish([Record(partition, None, value)])
            return found

        monkeypatch.setattr(bus, "ends", run_an_attempt_after_the_look_up)
        await taking.back_up(installation, file, ignore, overwrite=False)
    records, _ = stored_in(file)
    assert not writes
    assert (len(records[statuses]), len(records[events])) in ((0, 0), (1, 0), (1, 1), (2, 1))


async def test_a_quiet_kafka_bus_is_only_read(new_bus, file):
    source = new_bus("kafka", partitions=1)
    async with (
        connect(source, create=True) as installation,
        installation.bus.own(STATE, installation.cache_folder()) as owner,
    ):
        await owner.commit([], {"row": b"before"})
        await back_up(source, file)
        await owner.commit([], {"row": b"after"})  # it would raise, had it been fenced
    assert [each.value for each in stored_in(file)[0][STATE]] == [b"before"]


@integration
async def test_a_cut_is_given_up_if_records_are_trimmed_before_they_are_read(
    new_bus, file, monkeypatch
):
    source, target = new_bus("kafka", partitions=1), new_bus()
    find_cut, cuts = snapshot._Copying._find_cut, []
    async with connect(source, create=True) as installation:
        bus = installation.bus

        async def trim_after_the_first(copying, **options):
            if not cuts:
                await bus.publish([Record(REQUESTS, None, b"waiting")])
            cuts.append(await find_cut(copying, **options))
            if len(cuts) == 1:
                await bus.publish([Record(STATE, b"row", b"handled")])
                await bus.trim({REQUESTS: 1})
            return cuts[-1]

        monkeypatch.setattr(snapshot._Copying, "_find_cut", trim_after_the_first)
        await back_up(source, file)
    await restore(replace(target, partitions=1), file)
    found = await contents(target)
    assert (found[STATE], found[REQUESTS]) == ({"row": b"handled"}, (1, []))
