"""Signatures, judged by the vendors' own libraries and examples, and the events of requests."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import standardwebhooks
import stripe

from headrace_console.hooks.request_events import event_of
from headrace_console.hooks.signatures import NotGenuine, keys_in, verify
from headrace_model.errors import BadValue, UsageError
from headrace_model.triggers import Webhook

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
SECRET, OTHER = (f"whsec_{b64encode(each * 25).decode()}" for each in (b"a", b"b"))
BODY = '{"id": "evt_1", "name": "Zoë"}'
FORM = "application/x-www-form-urlencoded"


def standard(secret=SECRET, at=NOW, prefix="webhook"):
    return {
        f"{prefix}-id": "msg_1",
        f"{prefix}-timestamp": str(int(at.timestamp())),
        f"{prefix}-signature": standardwebhooks.Webhook(secret).sign("msg_1", at, BODY),
    }


def by_stripe(secret=SECRET, at=NOW, body=BODY):
    header = stripe.WebhookSignature.generate_signature_header(body, secret, int(at.timestamp()))
    return {"stripe-signature": header}


def bearer(secret=SECRET):
    return {"authorization": f"Bearer {secret}"}


def received(signature, headers, body=BODY, secret=SECRET):
    hook, body = Webhook("shop", "key", signature), body.encode("utf-8", "surrogateescape")
    verify(hook, keys := keys_in(secret, hook), headers, body, NOW)
    event = event_of(hook, keys, headers, body, NOW)
    return msgspec.json.decode(msgspec.json.encode(event), type=type(event))


TIMED = [("standard", standard), ("stripe", by_stripe)]


@pytest.mark.parametrize(("signature", "sign"), [*TIMED, ("token", bearer)])
def test_only_the_secret_signs(signature, sign):
    assert received(signature, sign()).data == {"id": "evt_1", "name": "Zoë"}
    with pytest.raises(NotGenuine, match="does not match"):
        received(signature, sign(OTHER))
    with pytest.raises(NotGenuine):
        received(signature, {})
    for either in (SECRET, OTHER):
        assert received(signature, sign(either), secret=f"{OTHER} \r\n{SECRET}").name == "shop"


@pytest.mark.parametrize(("signature", "sign"), TIMED)
def test_every_signed_part_counts(signature, sign):
    with pytest.raises(NotGenuine):
        received(signature, sign(), BODY + " ")
    for name, value in sign().items():
        for wrong in (value.replace("1", "2"), "", "\xff", "t=,v1=", "v1,"):
            with pytest.raises(NotGenuine):
                received(signature, sign() | {name: wrong})


@pytest.mark.parametrize(("signature", "sign"), TIMED)
@pytest.mark.parametrize("direction", [-1, 1])
def test_a_timestamp_holds_for_five_minutes(signature, sign, direction):
    assert received(signature, sign(at=NOW + direction * timedelta(seconds=300))).time == NOW
    with pytest.raises(NotGenuine, match="more than 5 minutes"):
        received(signature, sign(at=NOW + direction * timedelta(seconds=301)))


def test_a_sender_may_sign_with_an_old_and_a_new_secret():
    both = f"{standard(OTHER)['webhook-signature']} {standard()['webhook-signature']}"
    assert received("standard", standard() | {"webhook-signature": both}).id == "msg_1"
    old, new = (by_stripe(each)["stripe-signature"] for each in (OTHER, SECRET))
    assert received("stripe", {"stripe-signature": f"{old},{new.split(',')[1]},v0=1"}).id == "evt_1"


def test_svix_headers_are_standard():
    assert received("standard", standard(prefix="svix")).id == "msg_1"


def test_githubs_published_example_has_one_id_whatever_its_unsigned_headers_say():
    body, secret = "Hello, World!", "It's a Secret to Everybody"
    digest = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"x-hub-signature-256": f"sha256={digest}"}
    first, second = (
        received("github", headers | {"x-github-delivery": id}, body, secret) for id in "ab"
    )
    assert (first.data, first.id) == (body, second.id)
    with pytest.raises(NotGenuine, match="does not match"):
        received("github", headers, body + "\n", secret)


def test_stripes_second_attempt_has_the_same_id():
    again = '{"id": "evt_1", "pending_webhooks": 1}'
    assert received("stripe", by_stripe(body=again), again).id == received("stripe", by_stripe()).id


def test_with_a_token_only_a_key_marks_a_redelivery():
    assert received("token", bearer()).id != received("token", bearer()).id
    assert received("token", bearer() | {"idempotency-key": "k1"}).id == "k1"


def test_a_token_may_be_a_password_or_in_gitlabs_header():
    basic = b64encode(f"anybody:{SECRET}".encode()).decode()
    for headers in ({"authorization": f"Basic {basic}"}, {"x-gitlab-token": SECRET}):
        assert received("token", headers).headers == {}
    for wrong in ("Bearer", "Bearer ", "Basic \xff", "Basic " + basic[4:-4], "Basic Og=="):
        with pytest.raises(NotGenuine):
            received("token", {"authorization": wrong})


@pytest.mark.parametrize(
    ("signature", "secret", "cause"),
    [
        ("token", " \n", "is empty"),
        ("github", "", "is empty"),
        ("standard", "whsec_", "is empty"),
        ("standard", "my secret!", "not base64"),
    ],
)
def test_a_secret_that_protects_nothing_is_refused(signature, secret, cause):
    with pytest.raises(UsageError, match=cause):
        keys_in(secret, Webhook("shop", "key", signature))


def test_no_credential_header_is_kept():
    kept = {"x-github-event": "push", "x-shopify-topic": "orders/paid", "user-agent": "curl"}
    names = ["cookie", "x-api-key", "cf-access-jwt-assertion", "x-github-token", "x-amzn-oidc-data"]
    sent = bearer() | kept | dict.fromkeys(names, "private") | {"idempotency-key": f"a{SECRET}"}
    event = received("token", sent)
    assert event.headers == kept
    assert SECRET not in repr(event)


@pytest.mark.parametrize(
    ("content_type", "body", "data"),
    [
        (FORM, "to=%2B1&say=Zo%C3%AB+here&tag=a&tag=b&no=", None),
        (FORM, "payload=%7B%22a%22%3A+1%7D", {"a": 1}),
        (FORM, "payload=plain", {"payload": "plain"}),
        (FORM, '{"a": "b&c=d"}', {"a": "b&c=d"}),
        ("text/plain; charset=utf-8", "12", "12"),
        ("application/xml", "<a/>", "<a/>"),
        ("", "[1]", [1]),
    ],
)
def test_bodies(content_type, body, data):
    form = {"to": "+1", "say": "Zoë here", "tag": ["a", "b"], "no": ""}
    assert received("token", bearer() | {"content-type": content_type}, body).data == (data or form)


def test_an_empty_body_is_null():
    assert received("token", bearer() | {"content-type": "application/json"}, "").data is None


@pytest.mark.parametrize(
    ("content_type", "body", "cause"),
    [
        ("application/json", "{", "not valid JSON"),
        (FORM, "a=%E9", "not in UTF-8"),
        ("text/plain", "caf\udce9", "not UTF-8"),
        ("text/plain", '"' * 300_000, "past the limit of 512 KiB"),
    ],
    ids=lambda each: ascii(each)[:20],
)
def test_a_body_that_cannot_be_read_is_refused(content_type, body, cause):
    with pytest.raises(BadValue, match=cause):
        received("token", bearer() | {"content-type": content_type}, body)
