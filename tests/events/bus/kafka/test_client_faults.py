"""Ways in which aiokafka loses data or hangs against a real broker.

Each test shows the bare client falling in, and then our bus not doing so. If a first half
fails after an upgrade, that guard in bus/kafka can go.
"""

import asyncio
import socket
import subprocess
import sys
import time
from collections import OrderedDict

import aiokafka
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    OutOfOrderSequenceNumber,
)
from aiokafka.structs import BrokerMetadata

from headrace_events import topics
from headrace_events.bus import open_bus
from headrace_events.bus.checked_reader import read_checked
from headrace_events.bus.interface import LogChanged
from headrace_events.bus.kafka import aiokafka_internals
from headrace_events.bus.kafka import clients as guards
from headrace_events.bus.kafka.clients import Clients
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable
from tests.support.buses import values_in
from tests.support.damage import Topics

STRICT, PLAIN, STATE = Partition("strict", 0), Partition("plain", 0), Partition("state", 0)
TOO_LARGE = b"x" * 2000
EAGER_COMPACTION = {
    "cleanup.policy": "compact",
    "max.message.bytes": "1000",
    "segment.ms": "50",
    "delete.retention.ms": "1",
    "min.cleanable.dirty.ratio": "0",
}


@pytest.fixture
def clients(kafka, namespace):
    return Clients(kafka.servers, namespace)


@pytest.fixture
async def admin(clients):
    async with clients.started(clients.admin()) as admin:
        yield admin


@pytest.fixture
async def bus(kafka, namespace, admin):
    settings = {"strict": {"max.message.bytes": "1000"}, "plain": {}, "state": EAGER_COMPACTION}
    await admin.create_topics(
        [NewTopic(f"{namespace}.{name}", 1, 1, topic_configs=s) for name, s in settings.items()]
    )
    async with open_bus(kafka.address, namespace, create=True) as bus:
        made = [topics.Topic(name, topics.Retention.ALL) for name in settings]
        while len(await bus.layout(made)) < len(made):
            pass
        yield bus


async def test_a_commit_after_a_failed_send_publishes_half(bus, clients, namespace, tmp_path):
    async with clients.started(clients.producer(f"{namespace}.bare")) as bare:
        await bare.begin_transaction()
        await bare.send(f"{namespace}.plain", b"half")
        refused = await bare.send(f"{namespace}.strict", TOO_LARGE)
        await bare.commit_transaction()
        assert isinstance(refused.exception(), MessageSizeTooLargeError)
    assert await values_in(bus, PLAIN) == [b"half"]

    async with bus.own(STATE, tmp_path) as (_, commit):
        with pytest.raises(Unreachable):
            await commit([Record(PLAIN, None, b"ours"), Record(STRICT, None, TOO_LARGE)], {})
    async with bus.own(STATE, tmp_path):
        assert await values_in(bus, PLAIN) == [b"half"]


async def test_a_producer_never_recovers_from_a_gap_in_its_sequence(bus, clients, namespace):
    async with clients.started(clients.producer()) as bare:
        await bare.send_and_wait(f"{namespace}.strict", b"first")
        with pytest.raises(MessageSizeTooLargeError):
            await bare.send_and_wait(f"{namespace}.strict", TOO_LARGE)
        for _ in range(3):
            with pytest.raises(OutOfOrderSequenceNumber):
                await bare.send_and_wait(f"{namespace}.strict", b"never")

    await bus.publish([Record(STRICT, None, b"second")])
    with pytest.raises(Unreachable):
        await bus.publish([Record(STRICT, None, TOO_LARGE)])
    await bus.publish([Record(STRICT, None, b"third")])
    assert await values_in(bus, STRICT) == [b"first", b"second", b"third"]


async def test_a_fenced_producer_raises_errors_that_are_not_kafkas(bus, clients, namespace):
    async with clients.started(clients.producer(f"{namespace}.bare")) as stale:
        async with clients.started(clients.producer(f"{namespace}.bare")):
            await stale.begin_transaction()
            with pytest.raises(KafkaError):
                await stale.send_and_wait(f"{namespace}.plain", b"stale")
        with pytest.raises(Exception, match="not in transaction") as raised:
            await stale.send(f"{namespace}.plain", b"stale")
        assert not isinstance(raised.value, KafkaError)

        with pytest.raises(Unreachable):
            async with clients.calling():
                await clients.send_all(stale, [Record(PLAIN, None, b"stale")])


async def test_compaction_leaves_an_empty_marker_that_wedges_a_reader(bus, tmp_path, monkeypatch):
    async with bus.own(STATE, tmp_path / "first") as (_, commit):
        # A transaction that names the partition and ends before writing leaves only a marker.
        with pytest.raises(Unreachable):
            await commit([], {"k": TOO_LARGE})
    async with bus.own(STATE, tmp_path / "first"):
        pass

    with monkeypatch.context() as patch:
        patch.setattr(aiokafka_internals, "_FetchResults", OrderedDict)  # as in a bare consumer

        async def write_and_read_until_the_cleaner_has_been():
            while True:
                await bus.publish([Record(STATE, b"k", b"latest")])
                await values_in(bus, STATE)

        with pytest.raises(Unreachable, match="Control batch did not contain any records"):
            await write_and_read_until_the_cleaner_has_been()

    async with bus.own(STATE, tmp_path / "second") as (state, _):
        assert list(state.scan("")) == [("k", b"latest")]


async def test_commit_and_stop_outlast_their_timeout_while_the_broker_is_silent(
    bus, kafka, clients, namespace, tmp_path, monkeypatch
):
    bare = AIOKafkaProducer(
        bootstrap_servers=kafka.servers, transactional_id=namespace, request_timeout_ms=200
    )
    ours = clients.producer(f"{namespace}.state-0")
    monkeypatch.setattr(guards.Clients, "producer", lambda *_: ours)
    async with clients.started(bare), bus.own(STATE, tmp_path) as (_, commit):
        await bare.begin_transaction()
        await bare.send_and_wait(f"{namespace}.plain", b"bare")
        with kafka.frozen():
            await bare.send(f"{namespace}.plain", b"unsent")
            calls = [asyncio.create_task(call) for call in (bare.commit_transaction(), bare.stop())]
            monkeypatch.setattr(guards, "CALL_SECONDS", 2)
            with pytest.raises(Unreachable, match=kafka.servers):
                await commit([], {"k": b"unknown"})
            assert [call.done() for call in calls] == [False, False]
            await guards.discard(ours)
        for call in calls:
            call.cancel()


def believe_in_a_silent_leader(consumer, located, silent):
    """As a client does that last heard of the partition before its leader froze."""
    cluster = consumer._client.cluster
    cluster._brokers[99] = BrokerMetadata(99, *silent.getsockname(), None)
    known = cluster._partitions[located.topic]
    known[located.partition] = known[located.partition]._replace(leader=99)


async def test_a_lookup_of_offsets_asks_a_frozen_leader_for_ever(bus, clients):
    (offset,) = await bus.publish([Record(PLAIN, None, b"one")])
    located, bare = clients.locate(PLAIN), bus._offsets
    await bus.ends([PLAIN])
    await bare._client.force_metadata_update()  # so that none is still on its way
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.MonkeyPatch.context() as patch:
        believe_in_a_silent_leader(bare, located, silent)
        patch.setattr(bare, "_request_timeout_ms", 300)
        with pytest.raises(KafkaTimeoutError):
            await bare.end_offsets([located])
        assert bare._client.cluster.leader_for_partition(located) == 99

        assert await bus.ends([PLAIN]) == {PLAIN: offset + 1}


async def test_the_committed_end_hides_what_follows_an_open_transaction(bus, clients, namespace):
    async with (
        clients.started(clients.producer(f"{namespace}.bare")) as bare,
        clients.started(clients.consumer()) as committed,
    ):
        await bare.begin_transaction()
        await bare.send_and_wait(f"{namespace}.plain", b"open")
        (offset,) = await bus.publish([Record(PLAIN, None, b"acknowledged")])
        assert list((await committed.end_offsets([clients.locate(PLAIN)])).values()) == [0]
        assert (await bus.ends([PLAIN]))[PLAIN] == offset + 1
        await bare.abort_transaction()
    assert await values_in(bus, PLAIN) == [b"acknowledged"]


async def test_a_refused_topic_comes_back_as_data(bus, admin, namespace):
    response = await admin.create_topics([NewTopic(f"{namespace}.not allowed", 1, 1)])
    assert response.topic_errors[0][1] != 0

    with pytest.raises(Unreachable, match=r"refused topic .*not allowed"):
        await bus.create([topics.Topic("not allowed", topics.Retention.ALL)], 1)


async def test_no_topic_of_ours_expires_on_the_brokers_default(bus, admin, namespace):
    await bus.create(topics.ALL, 1)

    async def retention(name):
        resource = ConfigResource(ConfigResourceType.TOPIC, f"{namespace}.{name}")
        (response,) = await admin.describe_configs([resource])
        return {entry[0]: entry[1] for entry in response.resources[0][4]}["retention.ms"]

    assert await retention("plain") == str(7 * 86400 * 1000)
    expiring = [t.name for t in topics.ALL if await retention(t.name) != "-1"]
    assert expiring == ["replies", "idempotency-keys"]


async def test_lag_tools_see_the_positions_we_report(bus, admin, clients, namespace):
    await bus.publish([Record(PLAIN, None, b"1"), Record(PLAIN, None, b"2")])
    async with bus.read({PLAIN: 0}, group="planner") as reader:
        await reader.report({PLAIN: 1})
    offsets = await admin.list_consumer_group_offsets(f"{namespace}.planner")
    assert offsets[clients.locate(PLAIN)].offset == 1


async def test_a_transaction_straight_after_another_is_retried_within_a_millisecond(
    bus, tmp_path, monkeypatch
):
    backoffs, handle = [], aiokafka_internals._AddPartitions.handle_response

    def record_backoff(handler, response):
        backoffs.append(handle(handler, response))
        return backoffs[-1]

    monkeypatch.setattr(aiokafka_internals._AddPartitions, "handle_response", record_backoff)
    async with bus.own(STATE, tmp_path) as (_, commit), asyncio.timeout(30):
        while 0.001 not in backoffs:
            await commit([Record(PLAIN, None, b"next")], {})


USE_THE_BUS_BESIDE_OWN_AIOKAFKA = """
import asyncio, importlib, logging, pathlib, pkgutil, sys
import aiokafka

names = [each.name for each in pkgutil.walk_packages(aiokafka.__path__, "aiokafka.")]
modules = list(map(importlib.import_module, names))

def contents():
    classes = [it for module in modules for it in vars(module).values() if isinstance(it, type)]
    return {(owner, name): it for owner in modules + classes for name, it in vars(owner).items()}

async def main():
    before = contents()
    from headrace_events import topics
    from headrace_events.bus import open_bus
    from headrace_events.records import Partition

    async with open_bus(*sys.argv[1:3], create=True) as bus:
        await bus.create([topics.PLANNER_STATE], 1)
        for _ in range(2):
            async with bus.own(Partition("planner-state", 0), pathlib.Path(sys.argv[3])) as owner:
                await owner.commit([], {"k": b"v"})
    after = contents()
    del before[aiokafka.AIOKafkaProducer, "_PRODUCER_CLIENT_ID_SEQUENCE"]  # its own counter
    print("changed:", [key for key, it in before.items() if after.get(key) is not it])
    logging.getLogger("aiokafka.client").warning("a warning of the user's own client")
    asyncio.Future().set_exception(aiokafka.errors.KafkaError("a failure of the user's own send"))

asyncio.run(main())
"""


def test_a_users_own_aiokafka_is_left_as_it_was(kafka, namespace, tmp_path):
    command = [sys.executable, "-c", USE_THE_BUS_BESIDE_OWN_AIOKAFKA, kafka.address, namespace]
    done = subprocess.run([*command, tmp_path], capture_output=True, text=True)
    assert done.stdout == "changed: []\n", done.stderr
    assert "a warning of the user's own client" in done.stderr
    assert "a failure of the user's own send" in done.stderr


async def test_giving_up_a_producer_whose_batch_waits_for_a_retry_logs_no_traceback(caplog):
    producer = aiokafka_internals.Producer()
    batches, partition = producer._message_accumulator, aiokafka.TopicPartition("orders", 0)
    sent = await batches.add_message(partition, None, b"1", timeout=1)
    batches.reenqueue(batches._pop_batch(partition))
    await aiokafka_internals.discard(producer)
    with pytest.raises(aiokafka.errors.KafkaError, match="given up"):
        await sent
    await asyncio.sleep(0)  # for the batch's callbacks
    assert "Exception in callback" not in caplog.text


@pytest.mark.parametrize("is_answered_early", [False, True], ids=["timed out", "answered early"])
async def test_a_reader_notices_a_topic_that_was_replaced_while_it_was_frozen(
    bus, kafka, namespace, is_answered_early
):
    outside = Topics(kafka, namespace)
    outside.produce("plain", "a", "b")
    async with read_checked(bus, {PLAIN: 0}) as reader:
        await read_until(reader, 2)
        await reader.read(0.5)  # which leaves a long fetch under way
        # Nothing here yields to the event loop, so the reader is as good as frozen.
        if is_answered_early:
            outside.produce("plain", "c")
        else:
            time.sleep(2)
        outside.refill("plain", *"vwxyz")

        with pytest.raises(LogChanged):
            await read_until(reader, 5)


async def read_until(reader, position):
    while reader.positions[PLAIN] < position:
        await reader.read(1)
