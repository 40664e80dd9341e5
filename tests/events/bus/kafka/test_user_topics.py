"""What can happen to a user's topic only on Kafka."""

import json

import pytest

from headrace_events import topics
from headrace_events.bus import open_bus, open_user_topic
from headrace_events.bus.kafka.security import options_for_login
from headrace_events.config.settings import Settings
from headrace_model.errors import NotFound, UsageError
from tests.support.buses import fetch_until
from tests.support.user_topics import KafkaTopic


@pytest.fixture
def theirs(kafka, namespace):
    return KafkaTopic(kafka, f"{namespace}-orders")


@pytest.fixture
async def topic(kafka, theirs):
    async with open_user_topic(None, theirs.name, Settings(), kafka.servers) as topic:
        yield topic


async def everything(topic):
    extent = await topic.extent()
    return await fetch_until(topic, extent.starts, extent.ends)


async def test_a_topic_that_is_made_again_has_another_id(topic, theirs):
    assert await topic.extent() is None
    theirs.create()
    first, generation = await topic.extent(), await topic.generation()
    theirs.delete()
    assert await topic.extent() is None
    theirs.create(3)
    second = await topic.extent()
    assert None not in (first.id, second.id)
    assert first.id != second.id
    assert second.ends == {0: 0, 1: 0, 2: 0}
    assert await topic.generation() != generation


async def test_every_compression_is_read(topic, theirs):
    theirs.create()
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        theirs.send(codec * 500, producer=theirs.producer(**{"compression.type": codec}))
    assert [each.value.decode() for each in await everything(topic)] == [c * 500 for c in codecs]


async def test_only_committed_records_are_read_or_counted(topic, theirs):
    producer = theirs.create().producer(**{"transactional.id": theirs.name})
    producer.init_transactions()
    for value, end in (("no", producer.abort_transaction), ("yes", producer.commit_transaction)):
        producer.begin_transaction()
        theirs.send(value, producer=producer)
        end()
    producer.begin_transaction()
    theirs.send("open", producer=producer)
    assert [each.value for each in await fetch_until(topic, {0: 0}, {0: 4})] == [b"yes"]
    assert (await topic.extent()).ends == {0: 4}
    producer.abort_transaction()


async def test_an_expired_offset_is_not_skipped(topic, theirs):
    theirs.create().send("a", "b", "c")
    theirs.expire(before=2)
    assert await topic.fetch({0: 1}, 0.5) == ([], {0: 1})
    assert [each.value for each in await everything(topic)] == [b"c"]


async def test_keys_go_where_javas_producer_puts_them(topic, theirs):
    with pytest.raises(NotFound, match="Create it"):
        await topic.produce([(None, b"{}")])
    producer = theirs.create(5).producer(partitioner="murmur2_random")
    keys = [b"customer-%d" % number for number in range(20)]
    for key in keys:
        theirs.send("theirs", key=key, producer=producer)
    await topic.produce([(key, b"ours") for key in keys])
    records = await everything(topic)
    assert len(records) == 40
    assert len({(each.key, each.partition) for each in records}) == 20


async def test_lag_tools_see_the_reported_offsets(topic, theirs, namespace):
    theirs.create(2)
    await topic.report(f"{namespace}.group", {0: 7, 1: 9})
    assert theirs.offsets_of(f"{namespace}.group") == {0: 7, 1: 9}


async def test_another_installations_topics_are_refused_but_not_lookalikes(kafka, namespace):
    async with open_bus(kafka.address, namespace, create=True) as bus:
        await bus.create([topics.TRIGGER_STATE], 1)
    with pytest.raises(UsageError, match="Headrace's own"):
        async with open_user_topic(None, f"{namespace}.tokens", Settings(), kafka.servers):
            pass
    async with open_user_topic(None, f"{namespace}x.alerts", Settings(), kafka.servers) as topic:
        assert await topic.extent() is None


def test_a_login_takes_nothing_from_our_own_settings():
    own = Settings(kafka_sasl_mechanism="PLAIN", kafka_username="us", kafka_password="ours")
    assert options_for_login(None, own) == {"security_protocol": "PLAINTEXT"}
    login = {"kafka_sasl_mechanism": "plain", "kafka_username": "them"}
    with pytest.raises(UsageError, match="also needs kafka_password"):
        options_for_login(json.dumps(login), own)
    options = options_for_login(json.dumps(login | {"kafka_password": "theirs"}), own)
    assert (options["sasl_plain_password"], options["security_protocol"]) == ("theirs", "SASL_SSL")


@pytest.mark.parametrize("login", ["user:hunter2", '{"kafka_password_file": "hunter2"}', "[]", ""])
def test_a_login_of_another_form_is_refused_and_not_quoted(login):
    with pytest.raises(UsageError, match="must be a JSON object with some of") as refusal:
        options_for_login(login, Settings())
    assert "hunter2" not in str(refusal.value)


def test_a_login_may_not_name_our_own_key(tmp_path):
    (key := tmp_path / "key.pem").touch()
    login = json.dumps({"kafka_cert_file": str(key), "kafka_key_file": str(key)})
    with pytest.raises(UsageError, match="installation's own kafka_key_file"):
        options_for_login(login, Settings(kafka_key_file=str(key)))
