"""What a later version wrote is refused, and left as it was."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from headrace_events.bus import open_bus
from headrace_events.bus.embedded.bus import TABLES_VERSION
from headrace_events.config.settings import Settings
from headrace_events.installation.installation import STORAGE_FORMAT, connect
from headrace_events.messages.storage import InstallationCreated
from headrace_events.records import Partition

FLOW = "@workflow\ndef hello():\n    empty('nothing')\n"
# An older Headrace would make this table again if it ran its own CREATE statements.
NEWER_TABLES = f"DROP TABLE state; PRAGMA user_version = {TABLES_VERSION + 1}"
CHANGE_AND_DIE = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.executescript(sys.argv[2])
os._exit(0)
"""


@pytest.fixture(autouse=True)
def caches_where_they_usually_are(no_ambient_settings, monkeypatch, tmp_path):
    monkeypatch.delenv("HEADRACE_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def deployed(site):
    site.define(FLOW)
    site.cli("deploy", site.project)
    return Path(site.bus)


def refuses(site, *commands):
    for command in commands:
        assert "needs a newer Headrace" in site.cli(*command, status=3).stderr


def refuses_everything(site):
    reading_and_writing = [["runs"], ["emit", "orders"], ["deploy", site.project]]
    refuses(site, *reading_and_writing, ["up", site.project], ["serve", "planner"])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


async def move_to_the_next_format(site):
    async with connect(Settings(bus=site.bus, namespace=site.namespace)) as installation:
        count = installation.partition_count
        await installation.publish(InstallationCreated("later", STORAGE_FORMAT + 1, count))


def test_newer_tables(site):
    folder = deployed(site)
    with closing(sqlite3.connect(folder / "bus.sqlite")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (TABLES_VERSION,)
        database.executescript(NEWER_TABLES)
    before = contents(folder)
    refuses_everything(site)
    assert contents(folder) == before


def test_newer_tables_that_a_crash_left_in_the_write_ahead_log(site):
    folder = deployed(site)
    crash = [sys.executable, "-c", CHANGE_AND_DIE, folder / "bus.sqlite", NEWER_TABLES]
    subprocess.run(crash, check=True)
    index = {folder / "bus.sqlite-shm": None}  # holds no data: every reader rebuilds it
    before = contents(folder) | index
    assert before[folder / "bus.sqlite-wal"]
    refuses(site, ["runs"], ["serve", "planner"])
    assert contents(folder) | index == before


def test_a_newer_format_in_the_same_tables(site):
    folder = deployed(site)
    asyncio.run(move_to_the_next_format(site))
    before = contents(folder)
    refuses_everything(site)
    assert contents(folder) == before


def test_a_newer_format_on_kafka(kafka_site):
    async def ends_of_all_topics():
        async with open_bus(kafka_site.bus, kafka_site.namespace, create=False) as bus:
            layout = await bus.layout()
            return await bus.ends(
                [Partition(topic, number) for topic in layout for number in range(layout[topic])]
            )

    deployed(kafka_site)
    asyncio.run(move_to_the_next_format(kafka_site))
    before = asyncio.run(ends_of_all_topics())
    refuses(kafka_site, ["emit", "orders"], ["deploy", kafka_site.project], ["serve", "planner"])
    assert asyncio.run(ends_of_all_topics()) == before
