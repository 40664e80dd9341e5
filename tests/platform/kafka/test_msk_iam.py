"""AWS_MSK_IAM, with made-up credentials, on a broker that works out each signature again."""

import logging
import os
import socket
import traceback

import msgspec
import pytest

from headrace_events.bus import open_bus
from headrace_events.bus.kafka.user_topic import KafkaUserTopic
from headrace_events.records import Record
from headrace_model.errors import Unreachable
from tests.support.buses import STATE, TOPICS, A, values_in
from tests.support.web_server import WebServer

pytestmark = pytest.mark.long

ROLE = "arn:aws:iam::000000000000:role/headrace"
KEY = {"username": "AKIAGIVEN", "password": "secret-of-AKIAGIVEN"}
ASSUMED = b"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>ASIAROLE</AccessKeyId><SecretAccessKey>secret-of-ASIAROLE</SecretAccessKey>
<SessionToken>session-of-the-role</SessionToken>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""
DENIED = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"


@pytest.fixture(autouse=True)
def sts(monkeypatch, tmp_path):
    """Stands in for all of AWS. Any look-up of another host is stopped, and fails the test."""
    look_up, others = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            others.append(host)
            raise socket.gaierror(host)
        return look_up(host, *arguments, **options)

    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with WebServer() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        yield server
    assert not others


def opened(settings):
    return open_bus(settings.bus, settings.namespace, create=True, settings=settings)


@pytest.mark.parametrize("way", ["environment", "key", "role"])
async def test_each_kind_of_credentials_signs_in_and_is_not_logged(
    broker, namespace, tmp_path, monkeypatch, caplog, sts, way
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ASIAOWN")
    monkeypatch.setenv(
        "AWS_SECRET_ACCESS_KEY", "secret-of-ASIAOWN" if way == "environment" else "x"
    )
    monkeypatch.setenv("AWS_SESSION_TOKEN", "session-of-the-process")
    sts.will(body=ASSUMED)
    login = {"environment": {}, "key": KEY, "role": {"aws_role_arn": ROLE}}[way]
    async with opened(broker.with_iam(namespace, **login)) as bus:
        await bus.create(TOPICS, 1)
        async with bus.own(STATE, tmp_path) as owner:
            await owner.commit([Record(A, None, b"sent")], {"k": b"v"})
        assert await values_in(bus, A) == [b"sent"]
        token = await bus._clients.security["sasl_oauth_token_provider"].token()
    assert len(sts.requests) == (way == "role")
    assert not [it for it in ("secret-of", "session-of", "Signature", token) if it in caplog.text]


async def test_a_topics_secret_signs_in_with_a_key_of_its_own(broker, namespace):
    own = broker.with_iam(namespace)
    login = msgspec.json.encode(broker.iam_login(**KEY)).decode()
    async with KafkaUserTopic.on_servers("absent", own.bus, login, own) as topic:
        assert await topic.extent() is None


async def test_each_way_of_failing_names_its_cause(broker, namespace, monkeypatch, sts):
    async def fails(message, **login):
        with pytest.raises(Unreachable, match=message) as raised:
            async with opened(broker.with_iam(namespace, **login)):
                pass
        told = "".join(traceback.format_exception(raised.value))
        assert "secret-of" not in told

    sts.will(403, DENIED)
    wrong = KEY | {"password": "secret-of-another"}
    await fails("found no AWS credentials")
    await fails("refused the signature of the access key AKIAGIVEN", **wrong)
    await fails("for us-east-1.*kafka_aws_region", **KEY, aws_region="us-east-1")
    await fails(f"kafka_aws_role_arn {ROLE} .AccessDenied", **KEY, aws_role_arn=ROLE)
    monkeypatch.setenv("AWS_PROFILE", "absent")
    await fails("ProfileNotFound")
