import asyncio
import sqlite3
import sys
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from headrace import Asset, HeadraceError, TableUpdate
from headrace.execution.polling import BUILT_IN_SOURCES
from headrace.extending import Found, Postponed, Source
from headrace_events.messages.runs import CaughtUp
from headrace_events.messages.trigger_inbox import CatchUp, SourceCaughtUp
from headrace_trigger.watchers.polling import watch_polled
from tests.support.cores import only
from tests.support.polling import Polling


@pytest.fixture
def built_in(monkeypatch):
    """Makes a function a built-in source, by a line in the table and nothing else."""

    def add(poll, /, **options):
        monkeypatch.setitem(sys.modules, "counter_source", SimpleNamespace(poll=poll))
        monkeypatch.setitem(BUILT_IN_SOURCES, "counter", "counter_source")
        return Polling(Source("counter", "c", **{"poll": "10ms", **options}))

    return add


async def test_a_built_in_source_keeps_one_connection_until_its_watcher_stops(built_in):
    opened, closed = [], threading.Event()

    def connect():
        opened.append(SimpleNamespace(close=closed.set))
        return opened[-1]

    def poll(asked):
        assert asked.reuse(connect) is opened[0]
        if (count := asked.cursor or 0) < 3:
            yield Found(count + 1, {"n": count, "has_fired": bool(asked.fired_at)})

    polling = built_in(poll)
    async with polling.watching():
        assert await polling.fired(3) == [{"n": n, "has_fired": n > 0} for n in range(3)]
        assert not closed.is_set()
    assert await asyncio.to_thread(closed.wait, 20)
    assert len(opened) == 1
    assert (polling.events[0]["kind"], polling.events[0]["name"]) == ("source", "counter c")


async def test_a_postponed_cursor_is_given_back_in_time_and_never_stored(built_in):
    given = []

    def poll(asked):
        given.append(asked.cursor)
        if asked.cursor is None:
            yield Postponed("seen", datetime.now(UTC) + timedelta(milliseconds=20))

    polling = built_in(poll, poll="1h")
    for _ in range(2):
        async with polling.watching():
            await polling.polls(2)
    assert (given, polling.reports) == ([None, "seen"] * 2, [])


async def test_a_built_in_source_that_hangs_is_abandoned(built_in):
    released = threading.Event()
    polling = built_in(lambda asked: released.wait(), timeout="50ms")
    with pytest.raises(HeadraceError, match="The source has not answered for over 50ms"):
        await watch_polled(polling.polled, polling)
    released.set()


async def test_a_table_that_changes_back_in_its_quiet_period_fires_once(tmp_path):
    def set_version(version):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
            database.execute(f"pragma user_version = {version}")

    set_version(1)
    query = "select * from pragma_user_version"
    polling = Polling(TableUpdate(tmp_path / "shop.db", query=query, poll="50ms", quiet="1s"))
    async with polling.watching():
        await polling.polls(2)
        set_version(2)
        await polling.polls(2)
        set_version(1)
        assert await polling.fired(1) == [{"format": "sql", "previous": 1, "watermark": 1}]
    assert len(polling.reports) == 2  # where it began, and the event


async def test_a_source_has_caught_up_only_after_a_poll_that_began_late_enough(built_in):
    polling = built_in(lambda asked: iter(()))
    polling.core.deploy(Asset("a").key_by("id"), cancel_on=Source("counter", "c").key_by("id"))
    async with polling.watching():
        await polling.polls(2)
        until = datetime.now(UTC) + timedelta(milliseconds=100)
        polling.core.send(CatchUp("flow", "source counter c key_by('id')", until))
        while not (answers := only(CaughtUp, polling.core.messages)):
            await polling.polls(1)
        await polling.polls(2)
    assert answers[0].until >= until
    assert len(only(SourceCaughtUp, polling.reports)) == 1
