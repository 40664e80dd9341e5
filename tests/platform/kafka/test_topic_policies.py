"""Topics on a broker whose own policy refuses settings, as managed services do."""

import re
import time
from unittest.mock import Mock

import pytest
from aiokafka import errors
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewTopic,
)

from headrace_events import topics
from headrace_events.bus import open_bus
from headrace_events.bus.kafka import state_cache
from headrace_events.bus.kafka.aiokafka_internals import AdminClient as OurClient
from headrace_events.bus.kafka.topic_rules import settings_for
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_model.errors import Unreachable, UsageError
from tests.events.bus.kafka.secured_broker import results
from tests.support.buses import STATE, TOPICS
from tests.support.paths import CHECKOUT
from tests.support.probes import eventually
from tests.support.site import Site

pytestmark = pytest.mark.long

UNCLEAN = "unclean.leader.election.enable"
PROTECTED = {"min.insync.replicas", UNCLEAN}
REFUSED = {
    "redpanda": {"delete.retention.ms"},
    "serverless": {"segment.ms", "segment.bytes", "delete.retention.ms", *PROTECTED},
    "express": PROTECTED,
    "confluent": {"segment.ms"},
    "company": {UNCLEAN},  # and it requires min.insync.replicas
}


@pytest.fixture
def admin(broker):
    return AdminClient({"bootstrap.servers": broker.servers})


async def install(broker, namespace):
    async with connect(
        Settings(bus=broker.address, namespace=namespace, partitions=1), create=True
    ):
        pass


@pytest.mark.parametrize("provider", REFUSED)
async def test_topics_get_every_setting_that_is_allowed(broker, admin, namespace, provider, caplog):
    namespace = f"{provider}-{namespace}"
    await install(broker, namespace)
    described = [ConfigResource("topic", f"{namespace}.{each.name}") for each in topics.ALL]
    for topic, found in zip(topics.ALL, results(admin.describe_configs(described)), strict=True):
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        wanted = settings_for(topic.retention, 1)
        assert {name: it.value for name, it in found.items() if it.source == own} == {
            name: value for name, value in wanted.items() if name not in REFUSED[provider]
        }
    assert not [each for each in caplog.records if each.name == "headrace"]


def test_a_workflow_runs_under_the_strictest_policy(broker, namespace, tmp_path):
    with Site(tmp_path, broker.address, f"serverless-{namespace}") as site:
        site.env["HEADRACE_PARTITIONS"] = "1"
        site.up("""
            @workflow
            def flow():
                task(lambda: 7, name="seven")()
        """)
        assert site.client.start("flow", wait=True).tasks["seven"].result == 7


async def test_a_provider_that_would_expire_records_is_refused_every_time(broker, admin, namespace):
    namespace = f"expiring-{namespace}"
    for _ in range(2):
        with pytest.raises(UsageError, match=r"retention\.ms=604800000: records would expire"):
            await install(broker, namespace)
    made = [name for name in admin.list_topics().topics if name.startswith(namespace)]
    assert made == [f"{namespace}.run-requests"]


async def test_topics_can_be_made_by_hand_from_the_manual(broker, admin, namespace):
    namespace = f"hubs-{namespace}"
    with pytest.raises(Unreachable, match=r"made in the portal\. .*managed-kafka.md"):
        await install(broker, namespace)
    page = (CHECKOUT / "docs/reference/platform/managed-kafka.md").read_text()
    by_hand = [
        NewTopic(
            f"{namespace}.{name}",
            1 if count == "1" else 3,
            # The last is what this policy knows the portal by.
            config=dict(re.findall(r"`(\S+)=(\S+)`", settings)) | {"file.delete.delay.ms": "1"},
        )
        for names, count, settings in re.findall(r"^\| (`.+`) \| (1|N) \| (.+) \|$", page, re.M)
        for name in re.findall("`(.+?)`", names)
    ]
    results(admin.create_topics(by_hand))
    eventually(lambda: {each.topic for each in by_hand} <= admin.list_topics().topics.keys())
    await install(broker, namespace)


@pytest.mark.parametrize(("provider", "is_kept"), [("open", True), ("serverless", False)])
async def test_a_cache_is_trusted_only_while_deletions_are_sure_to_be_kept(
    broker, admin, namespace, tmp_path, monkeypatch, provider, is_kept
):
    namespace = f"{provider}-{namespace}"
    async with open_bus(broker.address, namespace, create=True) as bus:
        await bus.create(TOPICS, 1)
        async with bus.own(STATE, tmp_path) as owner:
            await owner.commit([], {"k": b"v"})
        if not is_kept:
            week = ConfigEntry(
                "delete.retention.ms", "604800000", incremental_operation=AlterConfigOpType.SET
            )
            change = ConfigResource("topic", f"{namespace}.state", incremental_configs=[week])
            with pytest.raises(KafkaException, match="POLICY_VIOLATION"):
                results(admin.incremental_alter_configs([change]))

        starts, read, later = [], bus.read, time.time() + 13 * 3600
        monkeypatch.setattr(bus, "read", lambda start: starts.append(start[STATE]) or read(start))
        monkeypatch.setattr(time, "time", lambda: later)
        async with bus.own(STATE, tmp_path):
            assert starts == [1 if is_kept else 0]


@pytest.mark.parametrize("commits_on_waking", [False, True])
async def test_a_cache_is_as_old_as_its_last_commit(
    broker, namespace, tmp_path, monkeypatch, commits_on_waking
):
    """While an owner's machine is suspended, another may take over and delete keys."""
    monkeypatch.setattr(state_cache, "_UNSAVED_SECONDS", 3600)
    async with open_bus(broker.address, namespace, create=True) as bus:
        await bus.create(TOPICS, 1)
        async with bus.own(STATE, tmp_path) as owner:
            await owner.commit([], {"saved": b"1"})
            await owner.commit([], {"unsaved": b"2"})
            later = time.time() + 4 * 86400
            monkeypatch.setattr(state_cache, "time", Mock(time=lambda: later, monotonic=float))
            if commits_on_waking:
                await owner.commit([], {"unsaved": b"3"})

        starts, read = [], bus.read
        monkeypatch.setattr(bus, "read", lambda start: starts.append(start[STATE]) or read(start))
        async with bus.own(STATE, tmp_path):
            assert (starts != [0]) == commits_on_waking


@pytest.mark.parametrize(
    ("shown", "is_warned"),
    [
        ({"delete.retention.ms": "-1", "min.insync.replicas": None, UNCLEAN: None}, False),
        ({"retention.ms": None, "retention.bytes": "", "max.message.bytes": "default"}, True),
        (errors.InvalidRequestError, True),
        (errors.IncompatibleBrokerVersion, True),
    ],
)
async def test_hidden_settings_stop_nothing(
    broker, namespace, monkeypatch, caplog, shown, is_warned
):
    """No plug-in can make Kafka hide a setting, so its answer is changed as it arrives."""
    describe = OurClient.describe_configs

    async def hiding(client, resources):
        if shown is errors.IncompatibleBrokerVersion:
            raise shown
        (response,) = await describe(client, resources)
        response.resources = [
            (code, *about, [(name, shown.get(name, it), *rest) for name, it, *rest in entries])
            if isinstance(shown, dict)
            else (shown.errno, *about, [])
            for code, *about, entries in response.resources
        ]
        return [response]

    monkeypatch.setattr(OurClient, "describe_configs", hiding)
    await install(broker, namespace)
    assert bool(re.search("does not show .*retention.ms", caplog.text)) == is_warned
