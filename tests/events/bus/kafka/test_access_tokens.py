"""How tokens are asked for, kept and renewed. tests/platform/kafka has them meet a broker."""

import asyncio
import base64
import json
import sys

import pytest

from headrace_events.bus.kafka import access_tokens
from headrace_events.bus.kafka.access_tokens import NoToken, tokens_of
from headrace_events.bus.kafka.security import options_for_login
from headrace_events.config.settings import Settings
from headrace_model.errors import UsageError
from tests.support.web_server import WebServer

OAUTH = {
    "sasl_mechanism": "oauthbearer",
    "oauth_token_url": "https://127.0.0.1/token",
    "username": "a:b",
    "password": "hunter2+",
}
IAM = {"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"}
ROLE = "arn:aws:iam::000000000000:role/ours"


def tokens_for(login, **own):
    secret = json.dumps({f"kafka_{name}": it for name, it in login.items() if it})
    return tokens_of(options_for_login(secret, Settings(**own)))


@pytest.fixture
def provider():
    with WebServer() as server:
        yield server


async def test_a_token_is_renewed_at_half_life_and_outlasts_an_outage(provider, monkeypatch):
    async def at(seconds):
        monkeypatch.setattr(access_tokens, "monotonic", lambda: seconds)
        (token,) = set(await asyncio.gather(*(tokens.token() for _ in range(5))))
        return token, len(provider.requests)

    provider.will(body={"access_token": "first", "expires_in": "100"}).will(503).will(503)
    provider.will(body={"access_token": "second"})
    tokens = tokens_for(OAUTH | {"oauth_token_url": provider.url, "oauth_scope": "read write"})
    assert [await at(0), await at(49), await at(50)] == [("first", 1), ("first", 1), ("first", 2)]
    with pytest.raises(NoToken, match="HTTP 503"):
        await at(100)
    assert await at(101) == ("second", 4)
    request = provider.requests[0]
    assert request.body == b"grant_type=client_credentials&scope=read+write"
    assert base64.b64decode(request.headers["authorization"].split()[1]) == b"a%3Ab:hunter2%2B"


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (400, {"error": "hunter2", "error_description": "hunter2"}, "HTTP 400"),
        (401, b"hunter2", "kafka_password"),
        (307, b"", "HTTP 307"),
        (200, b"<p>hunter2", "no access token"),
        (200, {"access_token": "hunter2\x01auth=x"}, "no access token"),
    ],
)
async def test_a_bad_answer_is_neither_followed_nor_quoted(provider, status, body, message):
    provider.will(status, body, location="/elsewhere")
    with pytest.raises(NoToken, match=message) as raised:
        await tokens_for(OAUTH | {"oauth_token_url": provider.url}).token()
    assert "hunter2" not in str(raised.value)
    assert {each.path for each in provider.requests} == {"/"}


async def test_an_audience_is_sent_and_its_absence_is_named(provider):
    provider.will(403, {"error": "access_denied"}).will(body={"access_token": "given"})
    login = OAUTH | {"oauth_token_url": provider.url}
    with pytest.raises(NoToken, match=r"access_denied.*kafka_oauth_audience"):
        await tokens_for(login).token()
    assert await tokens_for(login | {"oauth_audience": "urn:kafka"}).token() == "given"
    assert provider.requests[-1].body == b"grant_type=client_credentials&audience=urn%3Akafka"


async def test_a_provider_that_refuses_basic_gets_the_secret_in_the_form(provider, monkeypatch):
    provider.will(401, {"error": "access_denied"}).will(body={"access_token": "given"})
    tokens = tokens_for(OAUTH | {"oauth_token_url": provider.url})
    for seconds in (0, 100):
        monkeypatch.setattr(access_tokens, "monotonic", lambda now=seconds: now)
        assert await tokens.token() == "given"
    assert ["authorization" in each.headers for each in provider.requests] == [True, False, False]
    assert provider.requests[-1].body.endswith(b"&client_id=a%3Ab&client_secret=hunter2%2B")


@pytest.mark.parametrize(
    "codes", [("invalid_client", "invalid_scope"), ("invalid_request", "invalid_client")]
)
async def test_the_way_that_a_provider_does_not_take_hides_no_other_mistake(provider, codes):
    for code in codes:
        provider.will(400, {"error": code})
    with pytest.raises(NoToken, match="kafka_oauth_scope"):
        await tokens_for(OAUTH | {"oauth_token_url": provider.url}).token()


async def test_the_secret_goes_only_to_a_provider_that_is_trusted(tmp_path):
    provider = WebServer().will(body={"access_token": "given"})
    provider.use_tls().cert_pem.write_to_path(tmp_path / "ca.pem")
    login = OAUTH | {"oauth_token_url": provider.url}
    with provider:
        with pytest.raises(NoToken, match=r"not trusted.*kafka_ca_file"):
            await tokens_for(login).token()
        assert not provider.requests
        assert await tokens_for(login | {"ca_file": str(tmp_path / "ca.pem")}).token() == "given"


@pytest.mark.parametrize(
    ("login", "message"),
    [
        (OAUTH | {"oauth_token_url": None}, "needs kafka_oauth_token_url"),
        (OAUTH | {"password": None}, "needs kafka_password"),
        (OAUTH | {"sasl_mechanism": "PLAIN"}, "kafka_sasl_mechanism must be OAUTHBEARER"),
        (OAUTH | {"oauth_token_url": "http://localhost.example/token"}, "Use https"),
        (OAUTH | {"oauth_token_url": "https://a:hunter2@127.0.0.1/"}, "no login or query"),
        (OAUTH | {"oauth_extensions": "auth=hunter2"}, "kafka_oauth_extensions is written"),
        (OAUTH | {"oauth_extensions": "a=b\x01c=d"}, "kafka_oauth_extensions is written"),
        (IAM | {"aws_region": None}, "needs kafka_aws_region"),
        (IAM | {"aws_region": "Ireland"}, "kafka_aws_region cannot be 'Ireland'"),
        (IAM | {"password": "hunter2"}, "needs kafka_username"),
        (IAM, r"pip install .*\[msk\]"),
    ],
)
def test_bad_settings_are_named(login, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(UsageError, match=message) as raised:
        tokens_for(login)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("role", [None, ROLE])
def test_a_topic_cannot_sign_as_the_installation(role):
    with pytest.raises(UsageError, match="own AWS identity"):
        tokens_for(
            IAM | {"aws_role_arn": role},
            kafka_sasl_mechanism="AWS_MSK_IAM",
            kafka_aws_role_arn=ROLE,
        )
