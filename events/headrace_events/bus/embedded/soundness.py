"""Refuses a folder that cannot keep the bus safely, and a file that is damaged."""

import asyncio
import fcntl
import sqlite3
from contextlib import closing
from pathlib import Path

from headrace_events.system.sqlite import damaged, find_damage
from headrace_model.errors import Unreachable, UsageError
from headrace_model.limits import MIB

# A larger file takes more than a moment to read, so that is left until the services have started.
QUICK_CHECK_BYTES = 128 * MIB


def require_local(folder: Path) -> None:
    from headrace_events.system import mounts  # which a short command need not import

    if kind := mounts.network_file_system(str(folder)):
        raise UsageError(
            f"The bus {folder} is on a network file system ({kind}), where SQLite can lose or "
            "damage data. Move the folder to a local disk and set HEADRACE_BUS to it, or use Kafka."
        )


def require_not_emptied(file: Path) -> None:
    """SQLite takes a file with nothing in it for a new database."""
    if file.exists() and not file.stat().st_size and any(file.parent.glob("owner-*.lock")):
        with file.with_suffix(".lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # held by a process that is creating it
            if not file.stat().st_size:
                raise damaged(file, "it is empty")


async def check(file: Path, *, quickly: bool) -> bool:
    """Gives whether all of the file was read."""
    found_before = file.with_suffix(".damaged")
    if quickly and file.stat().st_size > QUICK_CHECK_BYTES and not found_before.exists():
        return False
    address = f"{file.as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
        checking = asyncio.ensure_future(asyncio.to_thread(find_damage, connection))
        try:
            damage = await asyncio.shield(checking)
        except sqlite3.Error as error:
            raise Unreachable(f"Cannot use {file}: {error}.") from error
        finally:
            connection.interrupt()
            await asyncio.gather(checking, return_exceptions=True)
    if damage:
        found_before.touch()
        raise damaged(file, damage)
    found_before.unlink(missing_ok=True)
    return True
