"""A backup through a console is the same file, or none."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx
import pytest

from headrace import AsyncClient, Client, Unreachable, UsageError
from headrace.history.local_copy import History
from headrace_console import server
from headrace_console.api import backups
from headrace_console.app import create_app
from headrace_events.backups import file
from headrace_events.bus.embedded import snapshot
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.system.aio import cancel_and_wait
from headrace_model.errors import Forbidden


def test_a_download_can_be_restored(console, tmp_path):
    env, path = {"HEADRACE_TOKEN": console.tokens["admin"]}, tmp_path / "monday"
    made = console.site.json("backup", path, "--url", console.url, env=env)

    assert (made["size"], path.stat().st_mode & 0o777) == (path.stat().st_size, 0o600)
    with Client(tmp_path / "bus") as restored, console.client("admin") as admin:
        restored.restore(path)
        assert restored.show(console.payroll_run) == admin.show(console.payroll_run)
        assert {each.by for each in admin.audit("download")} == {"token admin"}
        with pytest.raises(UsageError, match="--overwrite"):
            admin.backup(path)
        with pytest.raises(UsageError, match="--bus in place of the console's url"):
            admin.restore(path)
    with console.client("shop") as shop, pytest.raises(Forbidden, match="every project"):
        shop.backup(tmp_path / "tuesday")
    assert console.ask("POST", "/api/backups", json={"file": str(path)}).status_code == 400
    assert list(tmp_path.glob("*day*")) == [path]


@pytest.mark.long
def test_a_download_from_kafka_can_be_restored(kafka_site, tmp_path):
    up = kafka_site.up("workflow(name='idle')(lambda: sleep('1ms'))", "--link")
    with Client(url=up.link) as admin, Client(tmp_path / "moved") as restored:
        run = admin.start("idle", wait=True)
        restored.restore(admin.backup(tmp_path / "monday").file)
        assert restored.show(run.id) == run


@asynccontextmanager
async def console_here(folder):
    """In this process, so that a test can come between the pieces of a backup."""
    async with (
        connect(Settings(bus=str(folder / "bus")), create=True) as installation,
        History.open(installation) as history,
    ):
        admin = AsyncClient.over(installation, history)
        token = (await admin.create_token("nightly", "admin")).token
        with socket.create_server(("127.0.0.1", 0)) as listener:
            app = create_app(installation, history, None)
            serving = asyncio.create_task(server.serve(app, listener))
            try:
                yield admin, f"http://127.0.0.1:{listener.getsockname()[1]}", token
            finally:
                await cancel_and_wait(serving)


@pytest.fixture
def midway(monkeypatch):
    """Sets what happens once some of a backup has been sent. It is given the way to send more."""
    whole = snapshot.snapshot
    monkeypatch.setattr(file, "_FRAME_BYTES", 1)

    def arrange(happen):
        async def interrupted(path, namespace, wanted, take):
            async def take_and_happen(records, *progress):
                await take(records, *progress)
                await happen(lambda: take(records * 1000, *progress))

            return await whole(path, namespace, wanted, take_and_happen)

        monkeypatch.setattr(snapshot, "snapshot", interrupted)

    return arrange


async def test_a_failure_midway_is_told_and_leaves_no_file(tmp_path, midway):
    async def fail(_):
        raise Unreachable("The disk has gone.")

    midway(fail)
    async with console_here(tmp_path) as (admin, url, token):
        async with AsyncClient(url=url, token=token) as client, httpx.AsyncClient() as http:
            with pytest.raises(Unreachable, match=r"was not written\. The disk has gone\.$"):
                await client.backup(tmp_path / "monday")
            with pytest.raises(httpx.RemoteProtocolError):
                await http.post(f"{url}/api/backups", headers={"authorization": f"Bearer {token}"})
            midway(lambda _: admin.revoke_token("nightly"))
            with pytest.raises(Unreachable, match="'nightly' was revoked"):
                await client.backup(tmp_path / "monday")
        assert await admin.audit("download") == []
    assert list(tmp_path.glob("*monday*")) == []


@pytest.mark.parametrize(("leaves", "why"), [(True, "has gone"), (False, "has read nothing")])
async def test_the_bus_is_let_go_if_the_caller_stops_reading(
    leaves, why, tmp_path, midway, monkeypatch
):
    ended = asyncio.Future()

    async def send_without_end(send_more):
        try:
            while True:
                await send_more()
        except Unreachable as error:
            ended.set_result(str(error))
            raise

    midway(send_without_end)
    if not leaves:
        monkeypatch.setattr(backups, "_STALLED_SECONDS", 0.05)
    async with console_here(tmp_path) as (_, url, token), httpx.AsyncClient() as http:
        headers = {"authorization": f"Bearer {token}"}
        async with http.stream("POST", f"{url}/api/backups", headers=headers) as response:
            if leaves:
                await response.aclose()
            assert why in await ended
