"""TLS, SASL and ACLs, on one real broker."""

import asyncio
import gc
import json
import logging
import re
import traceback
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
import structlog
from aiokafka.errors import KafkaConnectionError
from confluent_kafka import ConsumerGroupTopicPartitions
from msgspec.structs import asdict, replace

from headrace import AsyncClient, Topic, empty, workflow
from headrace.history.local_copy import History
from headrace_events import topics
from headrace_events.bus import open_bus
from headrace_events.bus.kafka import snapshot
from headrace_events.bus.kafka.clients import Clients
from headrace_events.bus.kafka.security import connection_options
from headrace_events.installation.installation import connect
from headrace_events.records import Partition, Record
from headrace_model.errors import Unreachable, UsageError
from headrace_runner.protocol import GetAssetUpdates, SetVariable
from headrace_runner.supervisor.outbox import retrying
from headrace_runner.supervisor.task_requests import BusResponder
from tests.events.bus.kafka.secured_broker import (
    PASSWORD,
    PLAIN_PASSWORD,
    SecuredBroker,
    as_pkcs8,
    documented_acls,
    results,
    signed_in,
)
from tests.support import backups
from tests.support.buses import STATE, STATE_TOPIC, TOPICS, A, values_in
from tests.support.site import Site, ready
from tests.support.topic_site import TopicSite, eventually
from tests.support.user_topics import KafkaTopic

pytestmark = [pytest.mark.integration, pytest.mark.xdist_group("secured-kafka")]

SERVICES = ("trigger", "planner", "dispatcher", "notifier", "runner")
TRUSTING = {"ca_file": "ca.pem"}
CERTIFIED = TRUSTING | {"cert_file": "client.pem", "key_file": "client.key"}
STRANGER = TRUSTING | {"cert_file": "stranger.pem", "key_file": "stranger.key"}


@pytest.fixture(scope="module")
def broker(needs_kafka, tmp_path_factory):
    with SecuredBroker(tmp_path_factory.mktemp("secured")) as broker:
        yield broker


def opened(settings):
    return open_bus(settings.bus, settings.namespace, create=True, settings=settings)


async def test_each_way_of_connecting_carries_records_and_logs_no_password(
    broker, namespace, caplog
):
    caplog.set_level(logging.DEBUG)
    (broker.files / "password").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    ways = [
        ("TLS", TRUSTING),
        ("MUTUAL", CERTIFIED),
        ("SASL", signed_in("root", PLAIN_PASSWORD, "PLAIN")),
        ("SASL", signed_in("root", mechanism="SCRAM-SHA-256")),
        ("SASL", signed_in("root", None) | {"password_file": "password"}),
        ("BRIEF", signed_in("root") | {"tls": False}),
    ]
    for count, (port, way) in enumerate(ways, 1):
        async with opened(broker.settings(port, namespace, **way)) as bus:
            await bus.create(TOPICS, 1)
            await bus.publish([Record(A, None, b"sent")])
            assert await values_in(bus, A) == [b"sent"] * count
    assert "SaslHandShakeRequest" in caplog.text
    assert PLAIN_PASSWORD not in caplog.text


async def test_each_way_of_failing_to_connect_names_its_cause_and_fix(broker, namespace):
    (broker.files / "empty").touch()
    (broker.files / "locked.key").write_bytes(
        as_pkcs8((broker.files / "client.key").read_bytes(), b"locked")
    )
    ways = [
        ("SASL", signed_in("root", "hunter2"), "refused the password of 'root'.*kafka_password"),
        ("SASL", signed_in("root", "hunter2", "PLAIN"), "refused the password of 'root' by PLAIN"),
        ("SASL", TRUSTING, "wants SASL.*kafka_sasl_mechanism"),
        ("BRIEF", signed_in("root", "hunter2", "PLAIN") | {"tls": False}, "does not offer PLAIN"),
        ("TLS", signed_in("root", "hunter2"), "takes no SASL"),
        ("TLS", {"tls": True}, "not trusted.*kafka_ca_file"),
        ("TLS", {"ca_file": "stranger-ca.pem"}, "not trusted.*kafka_ca_file"),
        ("TLS", {}, "speaks TLS. Set kafka_tls = true"),
        ("PLAINTEXT", TRUSTING, "does not speak TLS.*kafka_tls = false"),
        ("BRIEF", signed_in("root", "hunter2"), "does not speak TLS"),
        ("MUTUAL", TRUSTING, "client certificate.*kafka_cert_file"),
        ("MUTUAL", STRANGER, "client certificate.*one that it trusts"),
        ("TLS", {"ca_file": "absent"}, "Cannot read the kafka_ca_file .*absent"),
        ("TLS", {"ca_file": "client.key"}, "kafka_ca_file .* holds no PEM certificate"),
        ("MUTUAL", {"cert_file": "client.pem"}, "also needs kafka_key_file"),
        ("MUTUAL", CERTIFIED | {"key_file": "stranger.key"}, "its own private key"),
        ("MUTUAL", CERTIFIED | {"key_file": "locked.key"}, "is encrypted"),
        ("SASL", {"password": "hunter2"}, "needs kafka_sasl_mechanism .*, and kafka_username"),
        ("SASL", signed_in("root", None), "needs kafka_password or kafka_password_file"),
        ("SASL", signed_in("root", None) | {"password_file": "empty"}, "is empty"),
        ("SASL", signed_in("root", "hunter2") | {"password_file": "empty"}, "Keep one"),
    ]
    cases = [(broker.settings(port, namespace, **way), message) for port, way, message in ways]
    by_address = broker.settings("TLS", namespace, **TRUSTING)
    by_name = replace(by_address, bus=by_address.bus.replace("127.0.0.1", "localhost"))
    in_address = replace(by_address, bus=by_address.bus.replace("//", "//root:hunter2@"))
    cases += [(by_name, "not for localhost"), (in_address, "no user or password")]
    for settings, message in cases:
        with pytest.raises((Unreachable, UsageError), match=message) as raised:
            async with connect(settings):
                pass
        assert "hunter2" not in "".join(traceback.format_exception(raised.value))


async def test_work_goes_on_when_the_broker_ends_each_sasl_session(broker, namespace, tmp_path):
    settings = broker.settings("BRIEF", namespace, **signed_in("root"), tls=False)
    clients = Clients(settings.bus.removeprefix("kafka://"), "", connection_options(settings))
    async with opened(settings) as bus, clients.started(clients.admin()) as bare:
        await bus.create(TOPICS, 1)
        async with AsyncExitStack() as held:
            # On a slow machine, so brief a session can end during a start. Services start again.
            log = structlog.get_logger()
            owner = await retrying(lambda: held.enter_async_context(bus.own(STATE, tmp_path)), log)
            membership = await held.enter_async_context(bus.join(STATE_TOPIC))
            assert await membership.changed() == {0}
            rebalanced = asyncio.create_task(membership.changed())
            commits = expiries = 0
            while expiries < 3:
                try:
                    await bare.describe_cluster()
                except KafkaConnectionError:
                    expiries += 1
                await owner.commit([Record(A, None, b"once")], {"k": b"v"})
                await bus.publish([Record(A, None, b"once")])
                commits += 2
                assert await bus.identity()
                await bus.trim({A: 0})
                assert (await bus.ends([A]))[A] >= commits
            assert not rebalanced.done()
            rebalanced.cancel()
        assert await values_in(bus, A) == [b"once"] * commits


async def test_a_missing_acl_is_named_and_granting_it_is_enough(
    broker, namespace, tmp_path, caplog
):
    broker.add_users(namespace)
    settings = broker.settings("SASL", namespace, **signed_in(namespace))

    async def denied_until_granted(call, operation, kind, name, grant=None):
        wanted = f"does not allow User:{namespace} {operation} on the {kind} {namespace}.{name}"
        with pytest.raises(Unreachable, match=re.escape(wanted)):
            await call()
        broker.grant([(namespace, operation, kind, f"{namespace}.{grant or name}")])

    async def own():
        async with bus.own(STATE, tmp_path) as (_, commit):
            await commit([], {"k": b"v"})

    async def join():
        async with bus.join(STATE_TOPIC) as membership:
            await membership.changed()

    async def report():
        async with bus.read({A: 0}, group="lag") as reader:
            await reader.report({A: 1})

    def publish(topic):
        return lambda: bus.publish([Record(Partition(topic, 0), None, b"v")])

    async with opened(settings) as bus:
        await denied_until_granted(bus.layout, "Describe", "topic", "actions", "*")
        assert await bus.layout() == {}
        await denied_until_granted(lambda: bus.create(TOPICS, 1), "Create", "topic", "a", "*")
        await bus.create(TOPICS, 1)
        steps = [
            (lambda: bus.create(TOPICS, 1), "DescribeConfigs", "topic", "a", "*"),
            (publish("a"), "Write", "topic", "a"),
            (publish("b"), "Write", "topic", "b"),
            (lambda: values_in(bus, A), "Read", "topic", "a"),
            (report, "Read", "group", "lag"),
            (lambda: bus.trim({A: 1}), "Delete", "topic", "a"),
            (join, "Read", "group", "state-owners"),
            (own, "Write", "topic", "state"),
            (own, "Read", "topic", "state"),
        ]
        for call, *acl in steps:
            if acl == ["Write", "topic", "state"]:
                await denied_until_granted(own, "Write", "transactional id", "state-0")
            await denied_until_granted(call, *acl)
            await call()
    gc.collect()
    assert "never retrieved" not in caplog.text


async def test_a_topic_on_other_servers_is_read_once_its_login_is_right_and_allowed(
    broker, namespace, tmp_path, monkeypatch
):
    def log_in_with(password):
        login = {f"kafka_{name}": it for name, it in signed_in(namespace, password).items()}
        login["kafka_ca_file"] = str(broker.files / "ca.pem")
        monkeypatch.setenv("HEADRACE_SECRET_LOGIN", json.dumps(login))

    async def error_with(text):
        async def look():
            state = await site.state()
            return state and next((it for it in state.errors.values() if text in it), None)

        return await eventually(look)

    broker.add_users(namespace)
    topic = KafkaTopic(broker, f"{namespace}-orders").create()
    topic.send(b"1", b"2")
    servers = f"127.0.0.1:{broker.ports['SASL']}"

    @workflow(
        on=Topic(topic.name, start="earliest", servers=servers, secret="login").batch(2, wait="1h")
    )
    def flow():
        empty()

    log_in_with("hunter2")
    (tmp_path / "project").mkdir()
    async with TopicSite.open(tmp_path / "project", str(tmp_path / "bus"), namespace) as site:
        await site.deploy(flow)
        async with site.serving():
            assert "hunter2" not in await error_with(f"refused the password of '{namespace}'")
            log_in_with(PASSWORD)
            await error_with(f"does not allow User:{namespace}")
            broker.grant([(namespace, "Read", "topic", topic.name)])
            assert await site.data(2, "running") == [1, 2]


WORKFLOWS = """
    def inherited():
        return [name for name in os.environ if "KAFKA" in name and "HEADRACE" in name]

    assert not inherited()  # by the loader
    orders = Asset("orders")

    @task(outlets=[orders])
    def extract():
        print("extracting")
        return ["x" * 1000] * 100

    @workflow
    def producer():
        extract()

    @task
    def load():
        print("inherited", inherited(), context().variable("region"))
        raise ValueError("no such column")

    @workflow(on=orders, notify={"failure": "unset"})
    def consumer():
        load()

    @workflow(max_concurrent_runs=2)
    def release():
        approval(name="sign_off")

    @workflow(on=Topic("NAMESPACE-orders").key_by("key").batch(2, wait="1s"))
    def fulfil():
        wait_for_event(Topic("NAMESPACE-payments").key_by("key"), key="alice")
"""


async def order_and_pay(client, namespace):
    statuses = client.watch("fulfil", tasks=True)
    await client.produce(f"{namespace}-orders", {}, key="alice")
    waiting = await anext(each async for each in statuses if each.state == "waiting")
    await client.produce(f"{namespace}-payments", {}, key="alice")
    assert (await client.wait(waiting.run_id)).state == "success"


async def approve_one_run_and_cancel_another(client):
    statuses = client.watch("release", tasks=True)
    waiting = (each.run_id async for each in statuses if each.state == "waiting")
    await client.start("release")
    await client.start("release")
    approved, cancelled = await anext(waiting), await anext(waiting)
    assert await client.approve(approved) == "sign_off"
    await client.cancel(cancelled)
    for run, state, verb in ((approved, "success", "approve"), (cancelled, "cancelled", "cancel")):
        assert (await client.wait(run)).state == state
        assert [each.verb for each in await client.audit(run)] == [verb, "start"]


@pytest.mark.long
async def test_the_documented_acls_are_enough_to_back_up_and_restore(
    broker, namespace, tmp_path, monkeypatch
):
    target, file = f"{namespace}-restored", tmp_path / "backup"
    grants = [each for each in documented_acls(namespace) if each[0] == "backup"]
    grants += [each for each in documented_acls(target) if each[0] == "restore"]
    broker.add_users("backup", "restore")
    broker.grant(grants)
    state, requests = Partition("planner-state", 0), Partition("run-requests", 0)
    async with connect(broker.settings("PLAINTEXT", namespace), create=True) as installation:
        async with installation.bus.own(state, tmp_path) as owner:
            await owner.commit([Record(requests, None, b"request")] * 2, {"row": b"1"})
        await installation.bus.trim({requests: 1})

    def interrupt(stage, *progress):
        if stage == "Restoring":
            raise InterruptedError

    monkeypatch.setattr(snapshot, "_TRIES_WITHOUT_FENCING", 0)
    await backups.back_up(broker.settings("SASL", namespace, **signed_in("backup")), file)
    settings = broker.settings("SASL", target, **signed_in("restore"))
    with pytest.raises(InterruptedError):
        await backups.restore(settings, file, interrupt)
    await backups.restore(settings, file)
    async with connect(settings) as installation:
        assert await installation.bus.committed(state, "row") == b"1"


@pytest.mark.long
async def test_the_documented_acls_are_enough(broker, namespace, tmp_path):
    grants = documented_acls(namespace)
    grants += [("airflow", *grant) for role, *grant in grants if role == "runner"]
    own = [KafkaTopic(broker, f"{namespace}-{it}").create() for it in ("orders", "payments")]
    on_topics = {"trigger": "Read", "deploy": "Describe", "operator": "Write"}
    grants += [(*access, "topic", topic.name) for access in on_topics.items() for topic in own]
    grants = list(dict.fromkeys(grants))
    broker.add_users(*{role for role, *_ in grants})
    broker.grant(grants)
    unrestricted = broker.settings("PLAINTEXT", namespace)

    def settings_of(role):
        return broker.settings("SASL", namespace, **signed_in(role))

    def as_(role):
        values = asdict(settings_of(role)).items()
        return {f"HEADRACE_{k.upper()}": v for k, v in values if k.startswith("kafka_") and v}

    @asynccontextmanager
    async def client_of(role):
        settings = replace(settings_of(role), cache_dir=str(tmp_path / role))
        async with connect(settings) as installation, History.open(installation) as history:
            yield AsyncClient.over(installation, history)

    with Site(tmp_path, settings_of("deploy").bus, namespace) as site:
        site.define(WORKFLOWS.replace("NAMESPACE", namespace))
        site.cli("deploy", site.project, env=as_("deploy") | {"HEADRACE_PARTITIONS": "1"})
        assert site.json("deploy", site.project, env=as_("deploy"))["unchanged"]
        services = [site.popen("serve", name, env=as_(name)) for name in SERVICES]
        console = site.popen("serve", "console", env=as_("console"))
        for service in (*services, console):
            ready(service)
        async with opened(unrestricted) as bus:
            await bus.publish([Record(Partition("asset-updates", 0), None, b"junk")])

        async with client_of("operator") as operator, client_of("viewer") as viewer:
            await operator.set_variable("region", "north")
            await operator.start("producer")
            async for status in viewer.watch("consumer", from_start=True):
                if status.state == "failed":
                    break
            assert "inherited [] north" in str([line async for line in viewer.logs(status.run_id)])
            assert len(await viewer.runs()) == 2
            assert len(await viewer.dead_letters()) == 1
            with pytest.raises(Unreachable, match="does not allow User:viewer Write"):
                await viewer.start("producer")
            while "not delivered" not in services[SERVICES.index("notifier")].log.read_text():
                await asyncio.sleep(0.1)
            await operator.pause("consumer")
            await operator.repair(status.run_id)
            await operator.status()
            await approve_one_run_and_cancel_another(operator)
            await order_and_pay(operator, namespace)
            async with client_of("pruner") as pruner:
                await pruner.prune("0s")
            assert await viewer.runs("producer") == []

        async with AsyncClient(url=console.link) as linked:
            token = (await linked.create_token("ci", "admin")).token
        async with AsyncClient(url=console.url, token=token) as admin:
            site.write("more.py", "")
            assert (await admin.deploy(site.project)).changed
            statuses = admin.watch("producer")
            assert (await admin.start("producer", wait=True)).id == (await anext(statuses)).run_id
            await approve_one_run_and_cancel_another(admin)
            assert all((await admin.status()).services.values())
            assert (await admin.prune("0s")).runs
        headers = {"authorization": f"Bearer {token}", "idempotency-key": "once"}
        async with httpx.AsyncClient(base_url=console.url, headers=headers, timeout=60) as api:
            answers = [await api.post("/api/workflows/producer/pause") for _ in range(2)]
            assert [each.headers.get("idempotent-replayed") for each in answers] == [None, "true"]

        for name in (*SERVICES[:-1], "topics.fulfil", "topics.fulfil:waits"):
            group = [ConsumerGroupTopicPartitions(f"{namespace}.{name}")]
            while not results(broker.admin.list_consumer_group_offsets(group))[0].topic_partitions:
                await asyncio.sleep(0.1)
        for service in services:
            lines = [json.loads(line) for line in service.log.read_text().splitlines()]
            assert [line for line in lines if "Kafka" in line.get("error", "")] == []

    async with connect(settings_of("runner")) as plain, connect(settings_of("airflow")) as more:
        by = SimpleNamespace(task="t", attempt=SimpleNamespace(run_id="r"))
        for request in (GetAssetUpdates("orders"), SetVariable("k", "1")):
            refused = await BusResponder(plain, "runner", None, None).answer(by, request)
            assert "does not allow User:runner" in refused.error
            assert not (await BusResponder(more, "runner", None, None).answer(by, request)).error

    # A service first trims after a minute, so this does it in its name.
    for role, consumed in {
        "trigger": [topics.TRIGGER_INBOX],
        "planner": [topics.RUN_REQUESTS, topics.TASK_EVENTS],
        "dispatcher": [topics.TASK_READY, topics.RUNNERS, topics.TASK_ASSIGNED],
        "notifier": [topics.NOTIFIER_INBOX],
    }.items():
        async with opened(settings_of(role)) as bus:
            ends = await bus.ends([Partition(topic.name, 0) for topic in consumed])
            await bus.trim(ends)
        async with opened(unrestricted) as bus:
            assert [await values_in(bus, each) for each in ends] == [[]] * len(ends)
