import asyncio
import json
from contextlib import aclosing
from datetime import UTC, datetime

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import GenerationMode

from headrace import AsyncClient
from headrace.history.local_copy import History
from headrace_console import bus_follower as following
from headrace_console.bus_follower import Follower
from headrace_console.service import Console
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.messages.public import Alert
from headrace_events.system.aio import cancel_and_wait

EXAMPLES = 6  # of each operation


def events(response):
    fields = {}
    for line in response.iter_lines():
        if line:
            fields |= [line.split(": ", 1)] if ": " in line else []
        elif fields:
            yield fields
            fields = {}


def test_the_webhook_starts_one_run_and_the_stream_resumes_where_it_was_left(console):
    path = "/api/stream?workflow=ingest"
    stream = console.ask("GET", path, "viewer")
    ready = next(events(stream))
    stream.close()

    update = {"asset": "orders", "id": 7, "data": {"rows": 12}}
    for body in (update, update, {"asset": "orders", "id": "last"}):
        assert console.ask("POST", "/api/asset-updates", "operator", json=body).status_code == 204

    stream = console.ask("GET", path, "viewer", {"last-event-id": ready["id"]})
    statuses = (json.loads(each["data"]) for each in events(stream) if each["event"] == "status")
    ends = (each["run_id"] for each in statuses if each["state"] == "success")
    runs = [console.ask("GET", f"/api/runs/{next(ends)}").json() for _ in range(2)]
    stream.close()
    assert [[it["id"] for it in run["events"]] for run in runs] == [["7"], ["last"]]
    assert runs[0]["events"][0]["data"] == {"rows": 12}


def test_a_page_hears_of_a_change(console):
    stream = console.ask("GET", "/api/changes?workflow=release", "shop")
    heard = events(stream)
    assert next(heard)["event"] == "ready"
    run = console.ask("POST", "/api/workflows/release/runs").json()["id"]
    assert next(heard)["event"] == "change"
    stream.close()
    assert console.ask("POST", f"/api/runs/{run}/cancel").status_code == 204


def test_pages_neither_skip_nor_repeat_while_the_list_grows(console):
    def start():
        return console.ask("POST", "/api/workflows/count_files/runs").json()["id"]

    for path in ("/api/runs?workflow=count_files&", "/api/audit?", "/api/workflows?"):
        key = "name" if "workflows" in path else "id"
        start(), start()
        whole = [each[key] for each in console.ask("GET", f"{path}limit=1000").json()["items"]]
        size = len(whole) // 2
        first = console.ask("GET", f"{path}limit={size}").json()
        start()
        rest = console.ask("GET", f"{path}limit=1000&cursor={first['next']}").json()
        assert [each[key] for each in first["items"] + rest["items"]] == whole
        assert (len(first["items"]), rest["next"]) == (size, None)


async def test_listeners_share_a_reader_and_a_slow_one_loses_nothing(site, monkeypatch):
    monkeypatch.setattr(following, "_BATCHES_KEPT", 2)
    async with connect(Settings(bus=site.bus), create=True) as installation:
        follower = Follower(installation)
        start = await follower.now()

        async def hear(batches, count):
            heard = {}
            while len(heard) < count:
                heard |= {status.id: None for _, status in (await anext(batches)).statuses}
            return list(heard)

        async def publish(id):
            await installation.publish(Alert(id, datetime.now(UTC), "flow", "late", ""))

        async with aclosing(follower.batches(start)) as quick:
            async with aclosing(follower.batches(start)) as slow:
                await publish("first")
                assert await hear(quick, 1) == await hear(slow, 1) == ["first"]
                ids = list("abcdef")
                for id in ids:
                    await publish(id)
                    assert await hear(quick, 1) == [id]
                assert await hear(slow, len(ids)) == ids
            assert len(_readers()) == 1


async def test_the_bus_is_followed_only_while_a_caller_listens(site):
    async with (
        connect(Settings(bus=site.bus), create=True) as installation,
        History.open(installation) as history,
    ):
        with Console.listening("127.0.0.1", 0) as console:
            serving = asyncio.create_task(
                console.serve(installation, history, probe=None, provider=None)
            )
            async with AsyncClient(url=console.link) as client:
                await client.runs()
                assert not _readers()
                watches = [client.watch(), client.watch(tasks=True)]
                await client.runs()
                await installation.publish(Alert("id", datetime.now(UTC), "flow", "late", ""))
                assert [(await anext(each)).state for each in watches] == ["late", "late"]
                (reader,) = _readers()
            await asyncio.wait([reader])
            await cancel_and_wait(serving)


def _readers():
    return [each for each in asyncio.all_tasks() if "Follower" in each.get_coro().__qualname__]


def test_no_input_causes_a_server_error(site):
    """It has an installation of its own, since it does whatever an admin may."""
    up = site.up("@workflow\ndef flow(n: int = 1):\n    empty('step')")
    real = {"workflow": "flow", "run": site.client.start("flow", wait=True).id}
    headers = {"authorization": f"Bearer {up.token}"}
    schema = schemathesis.openapi.from_url(f"{up.url}/api/openapi.json", headers=headers)
    schema.validate()
    checks = [
        schemathesis.checks.not_a_server_error,
        schemathesis.checks.response_schema_conformance,
    ]

    def fuzz(operation):
        @seed(8)
        @settings(
            max_examples=EXAMPLES,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy() | operation.as_strategy(GenerationMode.NEGATIVE))
        def probe(case):
            for name in real.keys() & (case.path_parameters or {}).keys():
                case.path_parameters[name] = real[name]
            case.call_and_validate(headers=headers, checks=checks)

        probe()

    for operation in (each.ok() for each in schema.get_all_operations()):
        if operation.path not in ("/api/stream", "/api/changes"):  # they never end
            fuzz(operation)
    assert "Traceback" not in up.log.read_text()
