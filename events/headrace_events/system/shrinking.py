"""Gives the unused pages of a SQLite file back to the file system, while others write to it."""

import asyncio
import fcntl
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

from headrace_model.errors import Unreachable

Result = TypeVar("Result")

_PAGES_PER_STEP = 128
_PAUSE_SECONDS = 0.005  # so that a writer that waits for the lock gets it
_READER_SECONDS = 0.02  # writers wait while we wait for a reader
_NO_VACUUM = 0


async def checkpoint(path: Path) -> None:
    """Let the write-ahead log start over, so that a series of writes needs room for only one."""
    with suppress(Unreachable):  # on a full disk, those writes may be what makes room for it
        await _locked(path, lambda connection: connection.execute("PRAGMA wal_checkpoint").close())


async def shrink(path: Path, most_to_rewrite: int) -> int:
    """Gives the bytes that are unused and could not be given back.

    A file that 0.1.0 made must be rewritten once, and writers wait for that. So it is done only
    if a third of it is unused, the disk has room, and it holds at most `most_to_rewrite` bytes.
    """
    while await _locked(path, _step):
        await asyncio.sleep(_PAUSE_SECONDS)
    return await _locked(path, lambda connection: _rewrite(connection, path, most_to_rewrite))


def _step(connection: sqlite3.Connection) -> bool:
    """False if no more can be done in steps."""
    connection.executescript(
        f"PRAGMA incremental_vacuum({_PAGES_PER_STEP}); PRAGMA wal_checkpoint(TRUNCATE)"
    )
    can_shrink = _value(connection, "auto_vacuum") != _NO_VACUUM
    return can_shrink and _value(connection, "freelist_count") > 0


def _rewrite(connection: sqlite3.Connection, path: Path, most: int) -> int:
    page = _value(connection, "page_size")
    unused = page * _value(connection, "freelist_count")
    data = page * _value(connection, "page_count") - unused
    is_old = _value(connection, "auto_vacuum") == _NO_VACUUM
    # It writes one copy to the temporary folder, which may be on this disk, and one to the log.
    if is_old and data <= min(most, 2 * unused) and 2.2 * data < shutil.disk_usage(path).free:
        try:
            connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            unused = 0
        except sqlite3.OperationalError as error:  # the temporary folder may be full
            if error.sqlite_errorname != "SQLITE_FULL":
                raise
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").close()
    return unused if is_old else 0


def _value(connection: sqlite3.Connection, pragma: str) -> int:
    return int(connection.execute(f"PRAGMA {pragma}").fetchall()[0][0])


async def _locked(path: Path, work: Callable[[sqlite3.Connection], Result]) -> Result:
    """On a connection of its own, under the lock that every `Database` writes under."""

    def run() -> Result:
        address = f"{path.absolute().as_uri()}?mode=rw"
        with path.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with closing(sqlite3.connect(address, _READER_SECONDS, uri=True)) as connection:
                connection.executescript("PRAGMA secure_delete = FAST; PRAGMA fullfsync = ON")
                return work(connection)

    try:
        return await asyncio.to_thread(run)
    except (sqlite3.Error, OSError) as error:
        raise Unreachable(f"Cannot shrink {path}: {error}.") from error
