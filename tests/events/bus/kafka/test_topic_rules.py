"""Which topics are refused, and that a refusal changes nothing."""

import re

import pytest
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)
from msgspec.structs import replace

from headrace_events.bus import open_bus
from headrace_events.bus.kafka.topic_rules import (
    TopicDescription,
    replicas_to_try,
    settings_for,
    unsafe_settings,
)
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import STORAGE_FORMAT, connect
from headrace_events.messages.storage import InstallationCreated
from headrace_events.topics import Retention
from headrace_model.errors import NewerFormat, Unreachable, UsageError
from tests.events.bus.kafka.secured_broker import results

UNCLEAN = "unclean.leader.election.enable"
BROKER_DEFAULTS = {
    "retention.ms": "604800000",
    "retention.bytes": "1073741824",
    "delete.retention.ms": "86400000",
    "max.message.bytes": "1000012",
    UNCLEAN: "true",
}
FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": "1048588"}
AS_FIRST_RELEASED = {
    Retention.ALL: {"cleanup.policy": "delete", **FOR_EVER},
    Retention.UNTIL_CONSUMED: {"cleanup.policy": "delete", **FOR_EVER},
    Retention.BRIEFLY: {"cleanup.policy": "delete", "retention.ms": "3600000"},
    Retention.A_DAY: {
        "cleanup.policy": "delete",
        "retention.ms": "86400000",
        "max.message.bytes": "1048588",
    },
    Retention.LATEST_PER_KEY: {
        "cleanup.policy": "compact",
        "delete.retention.ms": "604800000",
        **FOR_EVER,
    },
}


@pytest.mark.parametrize("retention", Retention)
def test_our_own_topics_pass_whatever_the_brokers_defaults(retention):
    for replicas in (1, 2, 3):
        now = BROKER_DEFAULTS | settings_for(retention, replicas)
        assert unsafe_settings(TopicDescription("t", retention, replicas, now)) == []
        own = AS_FIRST_RELEASED[retention] | {"min.insync.replicas": str(max(1, replicas - 1))}
        old = TopicDescription(
            "t", retention, replicas, BROKER_DEFAULTS | own, BROKER_DEFAULTS.keys() - own
        )
        warnings = [(UNCLEAN, True)] if replicas > 1 else []
        assert [(each.setting, each.is_tolerated) for each in unsafe_settings(old)] == warnings


@pytest.mark.parametrize(
    ("retention", "changes", "refused"),
    [
        (Retention.ALL, {"retention.ms": "31536000000"}, ["retention.ms"]),
        (Retention.UNTIL_CONSUMED, {"retention.bytes": "0"}, ["retention.bytes"]),
        (Retention.ALL, {"cleanup.policy": "compact,delete"}, ["cleanup.policy"]),
        (Retention.LATEST_PER_KEY, {"cleanup.policy": "delete"}, ["cleanup.policy"]),
        (Retention.LATEST_PER_KEY, {"retention.ms": "1"}, []),
        (
            Retention.LATEST_PER_KEY,
            {"retention.ms": "1", "cleanup.policy": "delete, compact"},
            ["retention.ms"],
        ),
        (Retention.LATEST_PER_KEY, {"delete.retention.ms": "86399999"}, ["delete.retention.ms"]),
        (Retention.LATEST_PER_KEY, {"delete.retention.ms": "0"}, ["delete.retention.ms"]),
        (Retention.LATEST_PER_KEY, {"delete.retention.ms": "86400000"}, []),
        (Retention.LATEST_PER_KEY, {"delete.retention.ms": "-1"}, []),
        (Retention.BRIEFLY, {"retention.ms": "1000"}, ["retention.ms"]),
        (Retention.BRIEFLY, {"retention.ms": "-1"}, []),
        (Retention.A_DAY, {"retention.ms": "3600000"}, ["retention.ms"]),
        (Retention.ALL, {"max.message.bytes": "1000000"}, ["max.message.bytes"]),
        (Retention.ALL, {"min.insync.replicas": "1"}, ["min.insync.replicas"]),
        (Retention.ALL, {"min.insync.replicas": "3"}, []),
        (Retention.ALL, {"min.insync.replicas": "4"}, ["min.insync.replicas"]),
        (Retention.ALL, {UNCLEAN: "true"}, [UNCLEAN]),
    ],
)
def test_only_a_harmful_change_is_refused(retention, changes, refused):
    unsafe = unsafe_settings(
        TopicDescription("t", retention, 3, settings_for(retention, 3) | changes)
    )
    assert [each.setting for each in unsafe if not each.is_tolerated] == refused


def test_fewer_than_three_replicas_are_tried_only_where_nothing_shows_three_brokers():
    assert list(replicas_to_try(None, brokers_known=1, addresses=1)) == [3, 2, 1]
    assert list(replicas_to_try(None, brokers_known=2, addresses=2)) == [3, 2]
    assert list(replicas_to_try(None, brokers_known=2, addresses=3)) == [3]
    assert list(replicas_to_try(None, brokers_known=9, addresses=1)) == [3]
    assert list(replicas_to_try(2, brokers_known=9, addresses=3)) == [2]


@pytest.fixture
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka.servers})


@pytest.fixture
def settings(kafka, namespace):
    return Settings(bus=kafka.address, namespace=namespace, partitions=2)


async def visit(settings, create=True):
    async with connect(settings, create=create):
        pass


async def layout_of(settings):
    async with open_bus(settings.bus, settings.namespace, create=False) as bus:
        return await bus.layout()


def alter(admin, topic, changes):
    entries = [ConfigEntry(k, v, incremental_operation=AlterConfigOpType.SET) for k, v in changes]
    resource = ConfigResource("topic", topic, incremental_configs=entries)
    results(admin.incremental_alter_configs([resource]))
    while True:
        (found,) = results(admin.describe_configs([resource]))
        if all(found[key].value == value for key, value in changes):
            return


async def test_an_unsafe_topic_is_refused_until_the_offered_fix_is_made(admin, settings):
    topic = f"{settings.namespace}.asset-updates"
    results(admin.create_topics([NewTopic(topic, 1)]))  # as a producer that came first would
    while not await layout_of(settings):
        pass
    with pytest.raises(UsageError, match=f"{topic} has retention.ms=604800000") as refusal:
        await visit(settings)
    assert await layout_of(settings) == {"asset-updates": 1}

    fix = re.search(f"--topic {topic} --add-config (.+)", str(refusal.value))[1]
    alter(admin, topic, [change.split("=") for change in fix.split(",")])
    with pytest.raises(UsageError, match=r"asset-updates .* with 1 partitions, and needs 2"):
        await visit(settings)
    results(admin.create_partitions([NewPartitions(topic, 2)]))
    while (await layout_of(settings))["asset-updates"] != 2:
        pass
    await visit(settings)

    alter(admin, topic, [("cleanup.policy", "compact")])
    with pytest.raises(UsageError, match=f"{topic} has cleanup.policy=compact"):
        await visit(settings)
    await visit(settings, create=False)


async def test_a_grown_or_lost_topic_is_refused_and_not_made_again(admin, settings):
    await visit(settings)
    results(admin.create_partitions([NewPartitions(f"{settings.namespace}.task-events", 3)]))
    while (await layout_of(settings))["task-events"] != 3:
        pass
    with pytest.raises(Unreachable, match=r"task-events .* has 3 partitions, where .* with 2"):
        await visit(settings, create=False)

    results(admin.delete_topics([f"{settings.namespace}.task-events"]))
    while "task-events" in await layout_of(settings):
        pass
    with pytest.raises(Unreachable, match=r"task-events .* is missing"):
        await visit(settings)
    assert "task-events" not in await layout_of(settings)


async def test_more_replicas_than_brokers_are_refused(settings):
    with pytest.raises(Unreachable, match="too few brokers for 3 replicas"):
        await visit(replace(settings, replicas=3))
    assert await layout_of(settings) == {}


async def test_a_newer_format_is_refused_untouched(bus_address, namespace):
    settings = Settings(bus=bus_address, namespace=namespace)
    async with connect(settings, create=True) as installation:
        await installation.publish(InstallationCreated("upgraded", STORAGE_FORMAT + 1, 1))
        identity = installation.partitions(InstallationCreated.topic)
        before = await installation.bus.ends(identity)
        with pytest.raises(NewerFormat, match="needs a newer Headrace"):
            await visit(settings)
        assert await installation.bus.ends(identity) == before
