"""The local copy of a changelog, whose latest changes are only in memory."""

import random
import sqlite3
import time
from contextlib import asynccontextmanager, closing

import pytest

from headrace_events.bus.kafka import state_cache
from headrace_events.bus.state_table import StateTable
from headrace_events.system.sqlite import Database
from headrace_model.errors import Unreachable


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setattr(state_cache, "_UNSAVED_SECONDS", 3600)
    monkeypatch.setattr(state_cache, "_UNSAVED_KEYS", 4)

    @asynccontextmanager
    async def opened():
        async with Database.open(tmp_path / "c.sqlite", state_cache.SCHEMA, durable=False) as file:
            yield state_cache.StateCache(file)

    return opened


async def test_saved_and_unsaved_changes_read_as_one_state(opened):
    keys = [f"{table}/{name}" for table in "ab" for name in ("1", "10", "2", "é", "😀")]
    dice, state = random.Random(7), {}
    async with opened() as cache:
        for offset in range(1, 200):
            changes = {dice.choice(keys): dice.choice([None, b"", b"%d" % offset])}
            await cache.apply(changes, offset)
            state |= changes
            assert [cache.get(key) for key in keys] == [state.get(key) for key in keys]
            rows = sorted(row for row in state.items() if row[1] is not None)
            for prefix, start in (("", ""), ("a/", ""), ("b/", "b/10")):
                wanted = [row for row in rows if row[0].startswith(prefix) and row[0] >= start]
                assert list(cache.scan(prefix, start)) == wanted


async def test_the_next_owner_reads_on_from_what_was_saved(opened):
    async with opened() as cache:
        await cache.apply(dict.fromkeys("abcd", b"saved"), 4)
        await cache.apply({"a": None, "e": b"unsaved"}, 6)
    async with opened() as cache:
        assert await cache.resume_from(end=6) == 4
        assert dict(cache.scan("")) == dict.fromkeys("abcd", b"saved")


async def test_a_damaged_value_is_never_given_out(opened, tmp_path):
    async with opened() as cache:
        await cache.apply({"a": b"12345"}, 1)
    file = tmp_path / "c.sqlite"
    file.write_bytes(file.read_bytes().replace(b"12345", b"12045"))
    async with opened() as cache:
        with pytest.raises(Unreachable, match="damaged"):
            cache.get("a")
    async with opened() as cache:
        assert await cache.resume_from(end=1) == 0


async def test_rows_that_the_first_release_saved_are_kept(opened, tmp_path):
    async with opened() as cache:
        with closing(sqlite3.connect(tmp_path / "c.sqlite")) as file, file:
            file.execute("INSERT INTO state VALUES (0, 'a', ?)", (b"old",))
        await cache.upgrade()
        assert list(cache.scan("")) == [("a", b"old")]


async def test_a_save_that_fails_moves_neither_rows_nor_offset(opened, monkeypatch):
    apply = StateTable.apply

    def fail_afterwards(*arguments):
        apply(*arguments)
        raise sqlite3.OperationalError("disk I/O error")

    async with opened() as cache:
        await cache.apply(dict.fromkeys("abcd", b"old"), 4)
        monkeypatch.setattr(StateTable, "apply", fail_afterwards)
        with pytest.raises(Unreachable):
            await cache.apply(dict.fromkeys("abcd", b"new"), 8)
    async with opened() as cache:
        assert (await cache.resume_from(end=8), cache.get("a")) == (4, b"old")


async def test_catching_up_in_part_does_not_make_a_copy_younger(opened, monkeypatch):
    """The deletions that it has yet to read are as old as they were."""
    began = time.time()
    async with opened() as cache:
        await cache.apply({"a": b"1"}, 1)
    monkeypatch.setattr(time, "time", lambda: began + 11 * 3600)
    async with opened() as cache:
        assert await cache.resume_from(end=9) == 1
        await cache.apply({"b": b"2"}, 2)
    monkeypatch.setattr(time, "time", lambda: began + 22 * 3600)
    async with opened() as cache:
        assert (await cache.resume_from(end=9), cache.get("a")) == (0, None)
