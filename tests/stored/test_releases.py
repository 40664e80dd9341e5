"""What a release left on either bus, in the middle of its work, opens whole and carries on.

warehouse/ has the deployed code, and warehouse_scene.py what was done with it.
"""

import asyncio
import json
import lzma
import sqlite3
import tarfile
import threading
import time
from collections import Counter
from contextlib import closing
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from queue import Queue

import httpx
import pytest

from headrace import AsyncClient, Client, UsageError
from headrace.client.bus import backend, history_questions
from headrace.execution.kind_registry import find_kind
from headrace_events.config.settings import Settings
from tests.stored.history import as_far_as, read_history
from tests.stored.names import stored_names
from tests.stored.watched import commit_to_table, deliver_file
from tests.support import counting
from tests.support.backups import back_up, restore
from tests.support.kafka import load_namespace
from tests.support.site import Site, ready, states

RELEASE = Path(__file__).parent / "0.1.0"
SERVICES = ("console", "runner", "trigger", "planner", "dispatcher", "notifier")
TITLES = ["bookkeeping failed", "discount failed", "too_slow is slow"]
SECOND_ORDER_AT = {
    "embedded": "2024-04-06T06:53:17.477005Z",
    "kafka": "2024-04-06T06:54:32.593000Z",
}
EXECUTIONS = {
    **dict.fromkeys(("apology", "child", "delivery", "every_kind", "follower", "margins"), 1),
    **dict.fromkeys(("parent", "recalls"), 1),
    **dict.fromkeys(("checkout", "ingest", "overnight", "plain", "refresh", "refunds"), 2),
    "weighing": 2,
    "daily": 3,
    "dispatch": 3,
    "sale": 3,
    "bookkeeping": 4,
    "stocktake": 5,
    "timers": 10,
}


def test_no_stored_name_has_changed():
    then = set(lzma.decompress((RELEASE / "names.txt.xz").read_bytes()).decode().splitlines())
    assert sorted(then - stored_names()) == []


@pytest.fixture(
    params=[
        "embedded",
        "kafka",
        pytest.param("embedded to kafka", marks=pytest.mark.integration),
        pytest.param("kafka to embedded", marks=pytest.mark.integration),
    ]
)
def site(request, tmp_path, namespace, monkeypatch):
    bus, _, moved_to = request.param.partition(" to ")
    with tarfile.open(RELEASE / f"{bus}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    if bus == "embedded":
        address, namespace, cache = str(tmp_path / "bus"), "headrace", tmp_path / "bus" / "cache"
    else:
        broker = request.getfixturevalue("kafka")
        load_namespace(broker, namespace, json.loads((tmp_path / "kafka.json").read_text()))
        address, cache = broker.address, tmp_path / "cache"
        for file in cache.glob("*/*-state-1.sqlite"):
            file.unlink()  # so one partition starts from its changelog, and one from its cache
        for file in cache.glob("*/*-state-0.sqlite"):
            # As if the services had just stopped: a cache that is days old is not used.
            with closing(sqlite3.connect(file)) as database, database:
                database.execute("UPDATE progress SET current_at = ?", (time.time(),))
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(cache))
    if moved_to:
        asyncio.run(back_up(Settings(bus=address, namespace=namespace), tmp_path / "backup"))
        namespace = request.getfixturevalue("namespace")
        is_kafka = moved_to == "kafka"
        address = request.getfixturevalue("kafka").address if is_kafka else str(tmp_path / "moved")
        asyncio.run(restore(Settings(bus=address, namespace=namespace), tmp_path / "backup"))
    deliver_file(tmp_path, "old.csv")
    commit_to_table(tmp_path, 0)
    commit_to_table(tmp_path, 1)
    with Site(tmp_path, address, namespace) as site:
        yield site


@pytest.mark.long
def test_a_client_with_no_cache_is_told_of_its_runs_by_the_console(site, monkeypatch):
    def read(client):
        runs = client.runs(limit=1000)
        return [(it, client.show(it.id), list(client.logs(it.id))) for it in runs]

    site.serve("console")
    expected = read(site.client)
    monkeypatch.setattr(backend, "_RECORDS_PER_SHORT_CUT", 0)
    monkeypatch.setattr(history_questions, "_HEAD_START_SECONDS", 60)
    monkeypatch.setenv("HEADRACE_CACHE_DIR", str(site.folder / "cold"))
    with Client(site.bus, site.namespace) as cold, counting.reads() as reads:
        assert read(cold) == expected
    assert any(lines for *_, lines in expected)
    assert reads.records["actions"] == 0  # with which a client that reads history begins


@pytest.fixture
def web():
    """Answers the `http` tasks, and receives the notifier's messages."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"stock": 12}')

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.do_GET()
            server.titles.put(message["title"])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.titles, server.host = Queue(), f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.timeout(120)
def test_history_reads_the_same_and_unfinished_work_finishes_once(site, web):
    facts = json.loads((site.folder / "facts.json").read_text())
    client, runs = site.client, facts["runs"]
    check_history(site, facts["history"], runs)
    asyncio.run(check_kinds_that_cannot_run_here(site))

    # Nothing is deployed again, so it is the stored graphs and code that run.
    client.set_variable("api", f"http://{web.host}")
    site.env |= {
        "HEADRACE_QUEUES": "default,night,dock",
        "HEADRACE_SECRET_DB": "sqlite://",
        "HEADRACE_SECRET_ONCALL": f"json://{web.host}",
    }
    own = {"dispatcher": {"HEADRACE_LEASE": "3s"}}  # for the runner that was killed
    started = [site.popen("serve", service, env=own.get(service)) for service in SERVICES]
    console, *_ = [ready(process) for process in started]

    check_tokens(console.url, facts["tokens"])
    check_unconsumed_requests(site, runs)
    check_kinds(client, runs)
    check_waiting_runs(site, runs)
    check_assets(site)
    check_files_and_tables(site)
    check_timers(site, runs)
    check_pool(client, runs)
    assert sorted(web.titles.get() for _ in TITLES) == TITLES
    check_nothing_ran_twice(site)
    check_idempotency_keys(console)
    assert client.dead_letters() == []
    assert web.titles.empty()


def results(run):
    return {name: task.result for name, task in run.tasks.items()}


def succeeded(client, run_id):
    run = client.wait(run_id)
    assert run.state == "success", run
    return run


def check_history(site, then, runs):
    bus = "kafka" if (site.folder / "kafka.json").exists() else "embedded"
    now = read_history(site.client)
    # 0.1.0 also counted two records with a repeated id, one of which came last.
    (orders,) = (asset for asset in then["assets"] if asset["name"] == "orders")
    orders |= {"updates": 2, "updated_at": SECOND_ORDER_AT[bus]}
    if site.bus.startswith("kafka:"):  # which keeps a record's time in whole milliseconds
        for asset in (each for each in then["assets"] if each["updated_at"]):
            rounded = datetime.fromisoformat(asset["updated_at"]) + timedelta(microseconds=500)
            asset["updated_at"] = rounded.isoformat(timespec="milliseconds")[:-6] + "000Z"
    assert as_far_as(then, now) == then
    assert len(site.client.show(runs["stocktake"]).tasks["catalogue"].result) == 5000
    assert "crème brûlée" in site.cli("logs", runs["stocktake"]).stdout


async def check_kinds_that_cannot_run_here(site):
    async with AsyncClient(site.bus, site.namespace) as client:
        tasks = [node.body for node in (await client._bus.spec("never_started")).root.nodes]
    assert len(tasks) == 6
    assert all(callable(find_kind(task.kind).execute) for task in tasks)
    (preload,) = (task.preload for task in tasks if task.preload)
    assert find_spec(preload)


def check_tokens(url, tokens):
    with Client(url=url, token=tokens["kept"]) as viewer:
        assert viewer.variables()["region"] == "Zürich"
    with Client(url=url, token=tokens["revoked"]) as viewer, pytest.raises(UsageError):
        viewer.variables()


def check_idempotency_keys(console):
    """Their topic is newer than the release."""
    headers = {"authorization": f"Bearer {console.token}", "idempotency-key": "once"}
    url = f"{console.url}/api/workflows/plain/pause"
    answers = [httpx.post(url, headers=headers, timeout=60) for _ in range(2)]
    replayed = [(each.status_code, each.headers.get("idempotent-replayed")) for each in answers]
    assert replayed == [(204, None), (204, "true")]


def check_unconsumed_requests(site, runs):
    client = site.client
    assert results(succeeded(client, runs["requested"])) == {"double": 18}
    assert results(succeeded(client, runs["ready"])) == {"double": 16}
    assert results(succeeded(client, runs["weighing"])) == {"weigh": 50, "double": 100}
    assert client.wait(runs["cancelled"]).state == "cancelled"
    failed, repaired = site.ended("bookkeeping", 2)
    assert (failed.id, repaired.state) == (runs["bookkeeping"], "success")
    assert repaired.tasks["double"].result == 10000
    assert [run.state for run in site.ended("apology")] == ["success"]
    assert [run.state for run in site.ended("audits")] == ["skipped"]
    assert client.pending("audits") == []


def check_kinds(client, runs):
    run = succeeded(client, runs["every_kind"])
    assert {name for name, state in states(run).items() if state != "success"} == {"not_chosen"}
    found = results(run)
    assert Path(found.pop("copy_file")).read_text() == "old.csv\n"
    assert Path(found.pop("wait_for_file")).name == "old.csv"
    expected = {
        "imports": "Zürich",
        "shell": "42",
        "sql": [{"n": 42}],
        "wait_for_sql": [{"n": 1}],
        "http": {"stock": 12},
        "wait_for_http": {"stock": 12},
        "script": "said 42",
        "notebook": "reported 42",
    }
    assert {name: found[name] for name in expected} == expected

    job = succeeded(client, runs["job"]).tasks
    assert job["report"].result == "reported 7"
    assert [item.result for item in job["each"].items.values()] == ["said a", "said b"]


def check_waiting_runs(site, runs):
    client = site.client
    first, second = (succeeded(client, runs[label]) for label in ("overnight", "queued"))
    assert (results(first), results(second)) == ({"double": 2}, {"double": 4})
    assert first.ended_at <= second.started_at

    days = site.ended("daily", 3)
    assert [(run.logical_time.day, run.state) for run in days] == [
        (day, "success") for day in (1, 2, 3)
    ]
    follower = succeeded(client, runs["follower"])
    assert results(follower) == {"wait": {"run_id": days[2].id}, "double": 4}

    (child,) = site.ended("child")
    assert results(child) == {"double": 14}
    parent = succeeded(client, runs["parent"])
    assert results(parent) == {"child": {"run_id": child.id}, "double": 6}

    client.approve(runs["sale"])
    assert succeeded(client, runs["sale"]).tasks["double_2"].result == 40

    (patrol,) = client.runs("patrol")
    statuses = client.watch("patrol")
    client.approve(patrol.id)
    assert next(each for each in statuses if each.run_id != patrol.id)


def check_assets(site):
    client = site.client

    def events(workflow, count):
        return [run.tasks["events"].result for run in site.ended(workflow, count)]

    client.emit("faults", 1)
    (letter,) = client.dead_letters()
    client.replay(letter.id, b'{"asset": "orders", "id": "order-3", "data": "order 3"}')
    assert events("dispatch", 3) == [["order 1"], ["order 2"], ["order 3"]]
    client.emit("prices", "price 1")
    (joined,) = events("margins", 1)
    assert sorted(joined) == ["order 1", "order 2", "order 3", "price 1"]

    for paused, held in {"refunds": [[1], [2]], "recalls": [[1]]}.items():
        while len(client.pending(paused)) < len(held):  # it has no status to wait for
            assert client.runs(paused) == []
        client.resume(paused)
        assert events(paused, len(held)) == held


def check_files_and_tables(site):
    deliver_file(site.folder, "new.csv")
    commit_to_table(site.folder, 2)
    assert [results(run)["files"] for run in site.ended("ingest", 2)] == [["old.csv"], ["new.csv"]]
    changes = [event.data for run in site.ended("refresh", 2) for event in run.events]
    assert [(each["from_version"], each["to_version"]) for each in changes] == [(1, 1), (2, 2)]


def check_timers(site, runs):
    run = succeeded(site.client, runs["timers"])
    found = results(run)
    assert (found["map"], found["loop"], found["double"]) == ([2, 3, 4], 4, 2)
    assert found["ledger_is_open"] is True
    assert run.tasks["expires"].state == "timed_out"
    assert site.client.wait(runs["too_slow"]).state == "failed"

    ticks = sorted(run.logical_time for run in site.ended("ticking", 8))
    assert {later - earlier for earlier, later in pairwise(ticks)} == {timedelta(seconds=20)}
    assert site.reaches("late").workflow == "overdue"


def check_pool(client, runs):
    """The task that was assigned to a killed runner holds the pool until that runner is lost."""
    delivery = succeeded(client, runs["delivery"]).tasks["double"]
    assert (delivery.result, delivery.attempts) == (8, 2)
    checkout = succeeded(client, runs["checkout"]).tasks["double"]
    assert checkout.result == [10, 12]
    statuses = client.watch("delivery", from_start=True, tasks=True)
    lost = next(each for each in statuses if each.state == "waiting")
    assert all(item.started_at >= lost.time for item in checkout.items.values())


def check_nothing_ran_twice(site):
    """The file has a line for each execution, before the upgrade and after it."""
    executions = (site.folder / "executions").read_text().splitlines()
    assert len(set(executions)) == len(executions)
    counts = Counter(line.split()[0] for line in executions)
    assert counts.pop("ticking") in (8, 9)  # 160 seconds hold nine ticks if they start on one
    assert counts == EXECUTIONS
