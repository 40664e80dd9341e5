"""A verb or a page does work in step with its answer. These tests count work, and not time."""

import asyncio
from datetime import UTC, datetime

import httpx
import pytest

from headrace import Asset, Client, Cron, Topic, sleep, workflow
from headrace.history import fold, runs
from headrace.history.local_copy import History
from headrace_console.app import create_app
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_events.messages.public import TaskLog
from tests.support.in_process import client_of, ingest, release, report

LINES = 3000


@workflow(on=Cron("0 0 29 2 *", period="day"), tags=["süd"])
def daily():
    sleep("1ms", name="load", outlets=[Asset("days", period="day")])


@workflow(on=Topic("clicks"))
def reader():
    sleep("1ms")


@pytest.fixture
def client(tmp_path, monkeypatch):
    with client_of((report, release, ingest, daily, reader), tmp_path, monkeypatch) as client:
        yield client


def on_the_bus(work):
    async def connected():
        async with connect(load_settings(None)) as installation, History.open(installation) as past:
            return await work(installation, past)

    return asyncio.run(connected())


def open_page(path):
    async def get(installation, history):
        transport = httpx.ASGITransport(create_app(installation, history, "secret"))
        headers = {"authorization": "Bearer secret"}
        async with httpx.AsyncClient(transport=transport, headers=headers) as browser:
            return (await browser.get(f"http://127.0.0.1{path}")).raise_for_status()

    return on_the_bus(get)


def test_a_question_about_one_workflow_decodes_no_other(client, monkeypatch):
    (run,) = client.backfill("daily", "2024-02-28", "2024-02-28").runs
    assert client.wait(run).state == "success"
    decoded, decode = set(), fold.decode_deployed

    def counted(row):
        decoded.add((found := decode(row)).definition.name)
        return found

    monkeypatch.setattr(fold, "decode_deployed", counted)
    for name, ask in (
        ("daily", lambda: client.why("daily")),
        ("daily", lambda: client.why(run)),
        ("daily", lambda: client.audit("daily")),
        ("daily", lambda: client.runs(tag="süd")),
        ("daily", lambda: client.partitions("days")),
        ("daily", lambda: open_page("/workflows/daily")),
        ("daily", lambda: open_page(f"/runs/{run}")),
        ("daily", lambda: client.rerun(run, "load")),
        ("reader", lambda: client.produce("clicks", None)),
    ):
        decoded.clear()
        assert ask()
        assert decoded <= {name}, ask.__code__.co_firstlineno


def test_a_backfill_decodes_only_the_runs_of_its_own_range(client, monkeypatch):
    for run in client.backfill("daily", "1980-01-01", "2024-12-31", concurrency=12).runs:
        client.wait(run)
    decoded, decode = set(), runs._decode_run

    def counted(row):
        decoded.add((found := decode(row)).partition)
        return found

    monkeypatch.setattr(runs, "_decode_run", counted)
    plan = client.backfill("daily", "1976-01-01", "1980-12-31", dry_run=True)
    assert ([it.partition for it in plan.slots], plan.passed_over) == (["1976-02-28"], 1)
    assert decoded == {"1980-02-28"}


def test_the_blocking_client_takes_a_long_log_from_its_thread_in_batches(client, monkeypatch):
    run = client.start("report", wait=True).id
    text = "".join(f"{n}\n" for n in range(LINES))
    piece = TaskLog(datetime.now(UTC), "report", run, "build", 1, 0, text)
    on_the_bus(lambda installation, _: installation.publish(piece))
    turns, run_on_thread = [], Client._run
    monkeypatch.setattr(Client, "_run", lambda *each: turns.append(1) or run_on_thread(*each))

    assert [line.text for line in client.logs(run)] == text.splitlines()
    assert len(turns) < LINES / 100
