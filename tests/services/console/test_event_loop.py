"""In `up` the services share the console's event loop, so a long read must keep giving it back."""

import asyncio
from datetime import UTC, datetime

import httpx
import msgspec

from headrace import AsyncClient
from headrace.history.runs import Runs
from headrace_console.app import create_app
from headrace_events import topics
from headrace_events.messages.public import TaskStatus
from headrace_model.states import TaskState


async def test_other_tasks_run_while_those_of_a_large_run_are_read():
    def row(n):
        at = datetime.now(UTC)
        status = TaskStatus("id", at, "fan", "run", f"t[{n}]", TaskState.SUCCESS, "t", (n,), "v")
        return msgspec.json.encode(status), None, None

    def rows(query, *_):
        return [row(n) for n in range(10_000)] if "FROM attempts" in query else []

    reading, turns = asyncio.create_task(Runs(rows, None, None).tasks("run")), 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)

    assert len(reading.result()) == 10_000
    assert turns >= 10


async def test_an_active_runs_page_does_not_wait_for_a_flood_of_statuses(console, monkeypatch):
    async with AsyncClient(console.site.bus) as client:
        installation, history = await client.connect()
        run = await client.start("release")
        await client.acknowledged(run, None)
        catch_up_on, flood_is_over = history.catch_up_on, asyncio.Event()

        async def catch_up_slowly(partitions):
            if partitions[0].topic == topics.TASK_STATUS.name:
                await flood_is_over.wait()
            await catch_up_on(partitions)

        app = httpx.ASGITransport(create_app(installation, history, "secret"))
        bearer = {"authorization": "Bearer secret"}
        async with httpx.AsyncClient(transport=app, headers=bearer) as http:
            await http.get(f"http://localhost/runs/{run}")
            monkeypatch.setattr(history, "catch_up_on", catch_up_slowly)
            assert "sign_off" in (await http.get(f"http://localhost/runs/{run}")).text
        flood_is_over.set()
        await client.cancel(run)
        await client.wait(run)
