"""Webhooks from the request to the run, on a real console."""

import json
import socket
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest
import standardwebhooks

from headrace.history.local_copy import History
from headrace_console.app import create_app
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_model.errors import Unreachable
from headrace_model.limits import WEBHOOK_BYTES
from tests.support.site import Site

SIGNING_KEY = "whsec_c2lnbmluZy1rZXktb2YtdGhlLXNob3A="
SHOP = """
    paid = Webhook("payments", secret="signing")

    @workflow(on=paid.where("data.amount > 0").params(amount="data.amount"))
    def book(amount: int):
        sleep("1ms", name="pause")

    @workflow(on=paid)
    def audit():
        sleep("1ms", name="pause")

    @workflow(on=Webhook("deploys", secret="ci", signature="token").where("headers['x-event']"))
    def roll_out():
        sleep("1ms", name="pause")

    @workflow(on=Webhook("late", secret="not_yet", signature="token"))
    def late():
        sleep("1ms", name="pause")

    @workflow(on=Webhook("large", secret="ci", signature="token"))
    def large():
        sleep("1ms", name="pause")

    @workflow
    def contract():
        signed = Webhook("signed", secret="ci", signature="token").key_by("data.document")
        wait_for_event(signed, key="d2", name="signature")
"""
OTHER = """
    from headrace import *

    @workflow(on=Webhook("payments", secret="theirs", signature="token"))
    def theirs():
        sleep("1ms", name="pause")
"""
CI = {"authorization": "Bearer token-of-ci"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hooks")
    (secrets := folder / "secrets").mkdir()
    for name, value in {"signing": SIGNING_KEY, "ci": "token-of-ci", "theirs": "t0ken"}.items():
        (secrets / name).write_text(f"{value}\n")
    with Site(folder, str(folder / ".bus"), "headrace") as site:
        up = site.up(SHOP, env={"HEADRACE_SECRETS_DIR": str(secrets)})
        site.client.deploy(site.write("../other/flows.py", OTHER).parent.resolve())
        with httpx.Client(base_url=up.url, timeout=60) as http:
            yield SimpleNamespace(site=site, http=http, secrets=secrets, token=up.token)


def pay(shop, id, amount):
    body, now = json.dumps({"amount": amount}), datetime.now(UTC)
    headers = {
        "webhook-id": id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(SIGNING_KEY).sign(id, now, body),
    }
    return shop.http.post("/hooks/payments", content=body, headers=headers)


def ids(runs):
    return [event.id for run in runs for event in run.events]


def test_each_workflow_hears_its_own_senders_once(shop):
    def as_them(id):
        headers = {"authorization": "Bearer t0ken", "idempotency-key": id}
        return shop.http.post("/hooks/payments", json={"amount": 9}, headers=headers)

    assert as_them("m1").status_code == 202
    for id, amount in [("m1", 5), ("m1", 5), ("m2", 0), ("m3", 7)]:
        answer = pay(shop, id, amount)
        assert (answer.status_code, answer.json()) == (202, {"id": id})
    assert as_them("last").status_code == 202
    assert [run.params["amount"] for run in shop.site.ended("book", 2)] == [5, 7]
    assert ids(shop.site.ended("audit", 3)) == ["m1", "m2", "m3"]
    assert ids(shop.site.ended("theirs", 2)) == ["m1", "last"]


def test_a_sender_behind_a_proxy_is_heard_and_its_credentials_are_not_stored(shop):
    proxied = {"host": "hooks.example", "origin": "https://ci.example", "cookie": "a=c00kie"}
    headers = CI | proxied | {"x-event": "green"}
    assert shop.http.post("/hooks/deploys/", data={"v": "1"}, headers=headers).status_code == 202
    (event,) = shop.site.ended("roll_out")[0].events
    assert (event.kind, event.name, event.data) == ("webhook", "deploys", {"v": "1"})
    files = [each for each in (shop.site.folder / ".bus").rglob("*") if each.is_file()]
    stored = b"".join(each.read_bytes() for each in files)
    assert b"green" in stored
    assert b"token-of-ci" not in stored
    assert b"c00kie" not in stored


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/hooks/deploys"), ("POST", "/hooks/a/b"), ("POST", "/api/runs")]
)
def test_nothing_else_is_opened(shop, method, path):
    assert shop.http.request(method, path, headers={"host": "hooks.example"}).status_code == 403
    assert shop.http.request(method, path, headers=CI).status_code == 401


def test_refusals(shop):
    def status(name, headers):
        return shop.http.post(f"/hooks/{name}", content="{broken", headers=headers).status_code

    assert status("deploys", {"authorization": f"Bearer {shop.token}"}) == 401
    assert status("deploys", CI) == 400
    assert status("deploy", CI) == 404


@pytest.mark.parametrize(
    "rest",
    [
        b"content-length: 1000000000\r\n\r\n",
        b"transfer-encoding: chunked\r\n\r\n%x\r\n" % 10**9 + b"a" * (WEBHOOK_BYTES + 1),
    ],
    ids=["declared", "chunked"],
)
def test_a_body_that_is_too_large_is_refused_before_its_end(shop, rest):
    with socket.create_connection(("127.0.0.1", shop.http.base_url.port), 60) as connection:
        connection.sendall(b"POST /hooks/deploys HTTP/1.1\r\nhost: localhost\r\n" + rest)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_the_largest_body_arrives_whole(shop):
    data = "é" * (WEBHOOK_BYTES // 2 - 1)
    assert shop.http.post("/hooks/large", content=f'"{data}"', headers=CI).status_code == 202
    assert shop.site.ended("large")[0].events[0].data == data


def test_a_run_can_wait_for_a_hook(shop):
    run = shop.site.client.start("contract")
    shop.site.reaches("waiting", "signature", run)
    for document in ("d1", "d2"):
        assert shop.http.post("/hooks/signed", json={"document": document}, headers=CI).is_success
    assert shop.site.ended("contract")[0].tasks["signature"].result == {"document": "d2"}


def test_a_missing_secret_is_the_triggers_error_until_it_is_set(shop):
    client, headers = shop.site.client, {"authorization": "Bearer at-last"}
    statuses = client.watch("late", from_start=True, triggers=True)
    assert "HEADRACE_SECRET_NOT_YET" in next(statuses).reason
    assert "The secret 'not_yet' is not set" in client.why("late")
    answer = shop.http.post("/hooks/late", headers=headers)
    assert answer.status_code == 503
    assert "not_yet" not in answer.text
    (shop.secrets / "not_yet").write_text("at-last")
    assert shop.http.post("/hooks/late", headers=headers).status_code == 202
    assert any(each.state == "trigger_ok" for each in statuses)


def test_why_and_the_page_show_the_path(shop):
    assert "POST /hooks/payments" in shop.site.client.why("book")
    page = shop.http.get("/workflows/book", headers={"authorization": f"Bearer {shop.token}"})
    assert "POST /hooks/payments" in page.text


async def test_an_event_that_is_not_on_the_bus_is_not_acknowledged(shop, monkeypatch):
    async def fail(records):
        raise Unreachable("The broker at private.example is down.")

    settings = Settings(bus=shop.site.bus, secrets_dir=str(shop.secrets))
    async with connect(settings) as installation, History.open(installation) as history:
        monkeypatch.setattr(installation.bus, "publish", fail)
        transport = httpx.ASGITransport(create_app(installation, history, None))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
            answer = await http.post("/hooks/deploys", headers=CI)
    assert answer.status_code == 503
    assert "private.example" not in answer.text
