"""A damaged cache is made again. A damaged embedded bus is refused."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from headrace import Client
from headrace_events.bus import open_bus
from headrace_events.bus.embedded import soundness
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import connect
from headrace_events.system import sqlite
from headrace_model.errors import Unreachable, UsageError
from headrace_server.serving import serve
from tests.support.history import run


def spoil(file, table):
    """Writes over the first page of a table."""
    with closing(sqlite3.connect(file)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = connection.execute(query, (table,)).fetchone()
    with file.open("r+b") as pages:
        pages.seek((page - 1) * 4096)
        pages.write(b"junk" * 1024)


def spoil_a_value(file, table):
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(f"UPDATE {table} SET status = x'00'")


@pytest.fixture
def settings(tmp_path):
    async def fill():
        async with connect(settings, create=True) as installation:
            await installation.publish(run("r1", "success", 1, events="[]"))

    settings = Settings(bus=str(tmp_path / "bus"), cache_dir=str(tmp_path / ".cache"))
    asyncio.run(fill())
    return settings


@pytest.mark.parametrize("checked_bytes", [0, 2**21], ids=["large", "small"])
@pytest.mark.parametrize(
    ("damage", "table"), [(spoil, "positions"), (spoil, "runs"), (spoil_a_value, "runs")]
)
def test_damaged_history_is_made_again(settings, monkeypatch, checked_bytes, damage, table):
    monkeypatch.setattr(sqlite, "_CHECKED_CACHE_BYTES", checked_bytes, raising=False)
    with Client(settings.bus) as client:
        before = client.runs()
    damage(*Path(settings.cache_dir).glob("*/history-*.sqlite"), table)
    with Client(settings.bus) as client:
        assert client.runs() == before != []


def start(settings):
    """Gives whether it had said `ready` by the time that it found the damage."""
    ready = []
    serving = serve(settings, [], "", None, has_link=False, on_ready=lambda *_: ready.append(1))
    with pytest.raises(Unreachable, match=r"bus.sqlite is damaged: .* restore a backup"):
        asyncio.run(asyncio.wait_for(serving, 60))
    return bool(ready)


def test_a_damaged_bus_is_refused_before_ready(settings):
    spoil(Path(settings.bus, "bus.sqlite"), "state")
    assert not start(settings)
    with Client(settings.bus) as client, pytest.raises(Unreachable, match="is damaged"):
        client.doctor()


@pytest.fixture
def large(settings, monkeypatch):
    """The file of a bus that was found sound, and has been written to and closed since."""
    monkeypatch.setattr(soundness, "QUICK_CHECK_BYTES", 0)
    with Client(settings.bus) as client:
        client.doctor()
    with Client(settings.bus) as client:
        client.emit("orders")
    return Path(settings.bus, "bus.sqlite")


def test_a_large_bus_that_has_changed_since_it_was_closed_is_refused_before_ready(settings, large):
    spoil(large, "state")
    with Client(settings.bus) as client:
        client.emit("orders")  # which must not vouch for the file
    assert not start(settings)


def test_a_large_bus_that_seems_unchanged_is_checked_after_ready_and_then_refused_at_once(
    settings, large
):
    before = large.stat()
    spoil(large, "state")
    os.utime(large, ns=(before.st_atime_ns, before.st_mtime_ns))  # as when a disk decays
    assert [start(settings), start(settings)] == [True, False]


@pytest.mark.parametrize("length", [0, 5000])
def test_a_bus_that_was_cut_short_is_not_taken_for_a_new_one(settings, length):
    Path(settings.bus, "owner-1.lock").touch()  # as any service leaves
    with Path(settings.bus, "bus.sqlite").open("r+b") as file:
        file.truncate(length)
    assert not start(settings)


@pytest.mark.parametrize("kind", ["nfs4", "cifs", "fuse.sshfs"])
async def test_a_bus_on_a_network_file_system_is_refused(tmp_path, monkeypatch, kind):
    kinds = {"/": "fuse.fuse-overlayfs", str(tmp_path / "share"): kind}
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in kinds.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with pytest.raises(UsageError, match=f"network file system .{kind}"):
        async with open_bus(str(tmp_path / "share" / "bus"), "n", create=True):
            pass
    assert not (tmp_path / "share").exists()
    async with open_bus(str(tmp_path / "shared"), "n", create=True):
        pass


@pytest.mark.long
def test_a_bus_on_a_real_mount_of_rclone_is_refused(site):
    if not (shutil.which("rclone") and os.access("/dev/fuse", os.W_OK)):
        pytest.skip("It needs rclone and FUSE.")
    served, share = site.folder / "served", site.folder / "share"
    site.define("workflow(name='idle')(lambda: sleep('1s'))")
    site.cli("deploy", site.project, "--bus", served / "old")
    share.mkdir()
    (site.folder / "link").symlink_to(share)
    subprocess.run(["rclone", "mount", served, share, "--daemon", "--config", ""], check=True)
    try:
        for bus in ("share/old", "link/new"):
            refusal = site.cli("up", site.project, "--bus", bus, status=2).stderr
            assert "on a network file system (fuse.rclone)" in refusal
    finally:
        subprocess.run(["fusermount3", "-u", share], check=True)
    assert [each.name for each in served.iterdir()] == ["old"]
