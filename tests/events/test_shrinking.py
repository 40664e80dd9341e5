"""A file that 0.1.0 made is rewritten only if that pays, and if the disk has room for it."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from headrace_events.system.shrinking import shrink
from headrace_model.limits import MIB


@pytest.mark.parametrize(
    ("rows_left", "free", "is_rewritten"),
    [(9, 100 * MIB, False), (4, 100 * MIB, True), (4, 6 * MIB, False)],
    ids=["little to gain", "much to gain", "room for only one copy"],
)
async def test_an_old_file_is_rewritten(tmp_path, monkeypatch, rows_left, free, is_rewritten):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    file = tmp_path / "bus.sqlite"
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE records (value)")
        connection.executemany("INSERT INTO records VALUES (zeroblob(?))", [(MIB,)] * 10)
        connection.execute("DELETE FROM records WHERE rowid > ?", (rows_left,))

    unused = await shrink(file, 64 * MIB)

    assert file.stat().st_size // MIB == (rows_left if is_rewritten else 10)
    assert round(unused / MIB) == (0 if is_rewritten else 10 - rows_left)
