"""A request with an Idempotency-Key is carried out once, whichever consoles it is sent to."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import httpx
from fastapi import Response

from headrace_console.api import idempotency
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from tests.support.buses import long_on_kafka

WORKFLOWS = """
    @workflow
    def close(month: int = 1):
        approval(name="first") >> approval(name="second")
"""
START = "/api/workflows/close/runs"


@long_on_kafka
def test_two_consoles_carry_out_a_request_once(any_site):
    client = any_site.client
    consoles = [any_site.up(WORKFLOWS, "--port", 0)]
    consoles += any_site.serve("console", arguments=("--port", 0))
    tokens = {name: client.create_token(name, "operator").token for name in ("ci", "other")}

    def post(number, path, key, token="ci", **body):
        headers = {"authorization": f"Bearer {tokens[token]}", "idempotency-key": key}
        return httpx.post(consoles[number % 2].url + path, headers=headers, json=body, timeout=60)

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda number: post(number, START, "march"), range(8)))
    (run,) = {each.json()["id"] for each in answers}
    assert sum("idempotent-replayed" not in each.headers for each in answers) == 1

    any_site.reaches("waiting", "first")
    assert post(0, f"/api/runs/{run}/approve", "yes").json() == {"task": "first"}
    any_site.reaches("waiting", "second")
    assert post(1, f"/api/runs/{run}/approve", "yes").json() == {"task": "first"}
    assert client.show(run).tasks["second"].state == "waiting"
    assert [each.id for each in client.runs()] == [run]

    assert post(0, "/api/workflows/close/pause", "hold").status_code == 204
    client.resume("close")
    assert post(1, "/api/workflows/close/pause", "hold").status_code == 204
    assert "paused" not in client.why("close")

    assert post(1, START, "march", params={"month": 3}).status_code == 422
    assert post(0, START, "march", "other").json()["id"] != run
    assert post(0, START, "typo", parms={}).status_code == 400
    assert post(1, START, "typo").status_code == 200
    refusals = [post(number, START, "bad", params={"month": "x"}) for number in (0, 1)]
    assert [(it.status_code, it.text) for it in refusals] == [(400, refusals[0].text)] * 2
    assert post(0, START, "k" * 256).status_code == 400


def test_a_new_token_is_not_stored_for_a_repeat(console):
    sent = {"headers": {"idempotency-key": "new"}, "json": {"name": "once"}}
    assert console.ask("POST", "/api/tokens", **sent).status_code == 200
    assert console.ask("POST", "/api/tokens", **sent).status_code == 400
    console.ask("DELETE", "/api/tokens/once")


async def test_a_key_without_an_answer_holds_until_it_expires(tmp_path, monkeypatch):
    request = SimpleNamespace(
        state=SimpleNamespace(caller=SimpleNamespace(name="ci", project=None, session=None)),
        scope={"method": "POST", "path": START, "query_string": b""},
        body=lambda: asyncio.sleep(0, b""),
    )
    large = b'"%b"' % (b"x" * 2_000_000)

    async def stop():
        raise asyncio.CancelledError

    async def answer():
        return Response(large)

    monkeypatch.setattr(idempotency, "_ANSWER_SECONDS", 0)
    async with connect(load_settings(None, bus=str(tmp_path / "bus")), create=True) as installation:
        with suppress(asyncio.CancelledError):
            await idempotency.IdempotencyKeys(installation).once("lost", request, stop)
        keys = idempotency.IdempotencyKeys(installation)
        assert (await keys.once("lost", request, answer)).status_code == 409

        monkeypatch.setattr(idempotency, "_KEPT_SECONDS", -1)
        await keys.once("later", request, answer)
        monkeypatch.setattr(idempotency, "_KEPT_SECONDS", 3600)
        assert (await keys.once("lost", request, answer)).status_code == 200
        assert (await keys.once("lost", request, stop)).body == large
