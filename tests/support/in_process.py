"""An installation whose services run in the test's process, so that it starts in an instant.

It has no runner. Its workflows are made of approvals and sleeps, which the planner does itself.
"""

import asyncio
import os
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from headrace import Asset, Client, approval, sleep, workflow
from headrace.bundles.archive import pack
from headrace.client.bus.backend import Connection
from headrace.client.deploy.draft import Draft
from headrace.client.deploy.submissions import source_of
from headrace.client.history_answers import keep_answering
from headrace.history.local_copy import History
from headrace.loaders.project import LoadedProject
from headrace_events.config.loading import load_settings
from headrace_events.installation.installation import connect
from headrace_events.system.aio import run_together
from headrace_server.wiring import Services


@workflow(tags=["sales"])
def report(region: str = "eu", rows: int = 10):
    sleep("1ms", name="build")


@workflow(max_concurrent_runs=1)
def release():
    approval(name="review") >> sleep("1ms", name="ship")


@workflow(on=Asset("orders"))
def ingest():
    sleep("1ms", name="load")


async def _serve(folder, workflows, started, stop):
    root = str(Path(__file__).parent)
    specs = [each.build(root, "in_process.py").spec for each in workflows]
    loaded = LoadedProject(folder, specs, [], [], frozenset(), pack(folder, [], None))
    names = ("trigger", "planner", "dispatcher", "notifier")
    async with (
        connect(load_settings(None, bus=os.environ["HEADRACE_BUS"]), create=True) as installation,
        History.open(installation) as history,
        Services.running(installation, names) as services,
    ):
        await Draft(loaded, source_of(folder, "shop"), None).publish(installation, history)
        await services.ready()

        async def until_stopped():
            started.set_result(None)
            await asyncio.wrap_future(stop)

        await run_together(keep_answering(Connection(installation, history)), until_stopped())


@contextmanager
def _serving(folder, workflows=(report, release, ingest)):
    """On a thread, as the blocking client and the command line each run their own event loop."""
    started, stop = Future(), Future()
    with capture_logs(), ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, _serve(folder, workflows, started, stop))
        wait([started, serving], return_when=FIRST_COMPLETED)
        if serving.done():
            serving.result()  # raises what kept it from starting
        try:
            yield
        finally:
            stop.set_result(None)
            serving.result()


@contextmanager
def client_of(workflows, folder, monkeypatch, bus=None):
    """Of an installation with these workflows, which HEADRACE_BUS names."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HEADRACE_BUS", bus or str(folder / ".bus"))
    with _serving(folder, workflows), Client() as client:
        yield client


@pytest.fixture
def client(tmp_path, monkeypatch):
    with client_of((report, release, ingest), tmp_path, monkeypatch) as client:
        yield client


def awaiting_review(client):
    """Starts `release`, and gives the run's id once it waits for its approval."""
    statuses = client.watch("release", tasks=True)
    run = client.start("release")
    next(each for each in statuses if (each.run_id, each.state) == (run, "waiting"))
    return run
