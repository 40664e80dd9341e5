"""OAUTHBEARER, with a real provider's tokens and Kafka's own check of them."""

import asyncio
import json
import logging
import traceback
from collections import Counter
from contextlib import suppress

import pytest
from aiokafka.errors import KafkaConnectionError
from msgspec.structs import replace

from headrace import Topic, empty, workflow
from headrace_events.bus import open_bus
from headrace_events.bus.kafka.clients import Clients
from headrace_events.bus.kafka.security import connection_options
from headrace_events.installation.installation import connect
from headrace_events.records import Record
from headrace_model.errors import Unreachable
from tests.platform.kafka.managed_broker import SECRET
from tests.support import probes
from tests.support.buses import STATE, TOPICS, A, values_in
from tests.support.kafka import dump_namespace, free_ports
from tests.support.site import Site
from tests.support.topic_site import TopicSite, eventually
from tests.support.user_topics import KafkaTopic
from tests.support.web_server import WebServer

pytestmark = pytest.mark.long


def opened(settings):
    return open_bus(settings.bus, settings.namespace, create=True, settings=settings)


async def test_one_token_serves_every_connection_and_is_not_logged(broker, namespace, caplog):
    caplog.set_level(logging.DEBUG)
    before = len(broker.issuer.tokens())
    async with opened(broker.with_oauth(namespace)) as bus:
        await bus.create(TOPICS, 1)
        await bus.publish([Record(A, None, b"sent")])
        assert await values_in(bus, A) == [b"sent"]
        async with bus.user_topic(f"{namespace}.a") as topic:
            assert await topic.extent()
    (token,) = broker.issuer.tokens()[before:]
    assert "SaslHandShakeRequest" in caplog.text
    assert token not in caplog.text
    assert "horse" not in caplog.text


async def test_each_way_of_failing_names_its_cause(broker, namespace, caplog):
    caplog.set_level(logging.DEBUG)
    nowhere = f"http://127.0.0.1:{free_ports(1)}/token"
    ways = [
        ({"password": "hunter2"}, "/token gave 'lasting' no token .invalid_client.*kafka_password"),
        ({"oauth_scope": "billing"}, "invalid_scope.*kafka_oauth_scope"),
        ({"oauth_token_url": f"{broker.issuer.url}/other"}, "/other .*HTTP 404.*token endpoint"),
        ({"oauth_token_url": nowhere}, f"kafka_oauth_token_url {nowhere} cannot be reached"),
        ({"username": "stranger"}, "refused the token .* to 'stranger'.*audience"),
        ({"oauth_extensions": "logicalCluster=lkc-9"}, "refused the token.*kafka_oauth_extensions"),
        ({"tls": True}, "does not speak TLS"),
    ]
    cases = [(broker.with_oauth(namespace, **way), message) for way, message in ways]
    good, closed = broker.with_oauth(namespace), f"kafka://127.0.0.1:{free_ports(1)}"
    cases += [(replace(good, bus=broker.address), "no SASL"), (replace(good, bus=closed), closed)]
    told = ""
    with WebServer() as silent:
        silent.will(None, hang=True)
        cases.append((broker.with_oauth(namespace, oauth_token_url=silent.url), "url .* no answer"))
        for settings, message in cases:
            with pytest.raises(Unreachable, match=message) as raised:
                async with connect(settings):
                    pass
            told += "".join(traceback.format_exception(raised.value))
    for secret in ("hunter2", "horse", *broker.issuer.tokens()):
        assert secret not in told + caplog.text


async def test_a_token_that_is_refused_before_its_time_is_replaced(broker, namespace):
    async with opened(broker.with_oauth(namespace)):
        good = broker.issuer.tokens()[-1]
    with WebServer() as provider:
        for token in (good[:-8] + "A" * 8, good):
            provider.will(body={"access_token": token, "expires_in": 3600})
        options = connection_options(broker.with_oauth(namespace, oauth_token_url=provider.url))
        clients, refusals = Clients(f"127.0.0.1:{broker.oauth_port}", "", options), 0
        while True:
            try:
                async with clients.started(clients.admin()):
                    break
            except Unreachable:
                refusals += 1
        assert refusals
        assert len(provider.requests) == 2


async def test_a_refused_token_is_an_outage_and_not_a_cluster_that_has_gone(broker, namespace):
    """A service ends if its bus seems to have been replaced."""
    async with opened(broker.with_oauth(namespace, "brief")) as bus:
        identity, tokens = await bus.identity(), bus._clients.security["sasl_oauth_token_provider"]
        tokens._client = "stranger"
        with pytest.raises(Unreachable):  # noqa: PT012
            while await bus.identity() == identity:
                await asyncio.sleep(0.05)
        tokens._client = "brief"
        while True:
            with suppress(Unreachable):
                assert await bus.identity() == identity
                break


@pytest.mark.parametrize("step", ["send_batch", "commit_transaction"])
async def test_a_token_may_expire_inside_a_transaction(
    broker, namespace, tmp_path, monkeypatch, step
):
    settings = broker.with_oauth(namespace, "brief")
    async with opened(settings) as bus:
        await bus.create(TOPICS, 1)
        clients, expiries = bus._clients, []
        send_all = clients.send_all

        async def outlast_the_sessions():
            """One that begins now has the newest token, so it is the last that Kafka ends."""
            async with clients.started(clients.admin()) as witness:
                with pytest.raises(KafkaConnectionError):  # noqa: PT012
                    while await witness.describe_cluster():
                        await asyncio.sleep(0.05)
            expiries.append(len(broker.issuer.tokens()))

        async def slowly(producer, records):
            offsets = await send_all(producer, records[:1])
            if step == "send_batch":
                await outlast_the_sessions()
            offsets += await send_all(producer, records[1:])
            if step == "commit_transaction":
                await outlast_the_sessions()
            return offsets

        async with bus.own(STATE, tmp_path) as owner:
            monkeypatch.setattr(clients, "send_all", slowly)
            await owner.commit([Record(A, None, b"1"), Record(A, None, b"2")], {"k": b"1"})
            monkeypatch.setattr(clients, "send_all", send_all)
            await owner.commit([Record(A, None, b"3")], {"k": b"2"})
        assert len(broker.issuer.tokens()) > expiries[0]
        assert await values_in(bus, A) == [b"1", b"2", b"3"]
        assert await values_in(bus, STATE) == [b"1", b"2"]


def test_each_task_runs_once_through_expiries_and_an_outage_of_the_provider(
    broker, namespace, tmp_path
):
    with Site(tmp_path, broker.address, namespace) as site:
        site.define("""
            @task
            def step(n, name):
                assert not [it for it in os.environ.values() if "horse" in it or "eyJ" in it]
                mark(f"{name} {n}")

            @workflow(max_concurrent_runs=50)
            def flow(name: str):
                step.map([0, 1, 2], name=name)
        """)
        login = broker.oauth_login("brief") | {"bus": f"kafka://127.0.0.1:{broker.oauth_port}"}
        env = {f"HEADRACE_{name.upper()}": str(value) for name, value in login.items()}
        up = site.up(env=env | {"HEADRACE_PARTITIONS": "1", "HEADRACE_LOG_LEVEL": "debug"})
        enough, runs = len(broker.issuer.tokens()) + 6, []
        while len(broker.issuer.tokens()) < enough:
            runs.append(site.client.start("flow", {"name": str(len(runs))}, wait=True))

        with broker.issuer.frozen():
            waiting = site.client.start("flow", {"name": str(len(runs))})
            probes.eventually(lambda: "/token gave no answer" in up.log.read_text())
        runs.append(site.client.wait(waiting))
        assert {run.state for run in runs} == {"success"}
        assert Counter(site.marks()) == {f"{r} {n}": 1 for r in range(len(runs)) for n in range(3)}
        assert up.poll() is None
        log = up.log.read_text()
        assert "Traceback" not in log
        written = log + json.dumps(dump_namespace(broker, namespace))
        assert not [it for it in ("horse", *broker.issuer.tokens()) if it in written]


async def test_a_topic_on_another_cluster_is_read_across_expiries(
    broker, namespace, tmp_path, monkeypatch
):
    topic = KafkaTopic(broker, f"{namespace}-orders").create()
    topic.send(b"1")
    servers = f"127.0.0.1:{broker.oauth_port}"
    source = Topic(topic.name, start="earliest", servers=servers, secret="login")

    @workflow(on=source.batch(2, wait="1h"))
    def flow():
        empty()

    async def is_refused():
        state = await site.state()
        return state and any("invalid_client" in it for it in state.errors.values())

    async def has_renewed():
        return len(broker.issuer.tokens()) >= enough

    wrong = broker.oauth_login("brief", password="hunter2")
    monkeypatch.setenv("HEADRACE_SECRET_LOGIN", json.dumps(wrong))
    (tmp_path / "project").mkdir()
    async with TopicSite.open(tmp_path / "project", str(tmp_path / "bus"), namespace) as site:
        await site.deploy(flow)
        async with site.serving():
            await eventually(is_refused)
            enough = len(broker.issuer.tokens()) + 3
            right = wrong | {"kafka_password": SECRET}
            monkeypatch.setenv("HEADRACE_SECRET_LOGIN", json.dumps(right))
            await eventually(has_renewed)
            topic.send(b"2")
            assert await site.data(2, "running") == [1, 2]
