"""Refuses a folder that cannot keep the bus safely, and a file that is damaged."""

import asyncio
import fcntl
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from headrace_events.system.sqlite import damaged, find_damage
from headrace_model.errors import Unreachable, UsageError
from headrace_model.limits import MIB

# A larger file takes more than a moment to read. If it is as it was when it was last closed sound,
# that is left until the services have started.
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


class Soundness:
    """Whether a file is known to be sound. Make it before the file is opened."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._closed_as = file.with_suffix(".sound")
        self._found_damaged = file.with_suffix(".damaged")
        self._is_known = False
        with suppress(OSError):
            self._is_known = self._closed_as.read_bytes() == self._version()

    async def check(self, *, quickly: bool) -> bool:
        """Gives whether all of the file was read."""
        if quickly and self._file.stat().st_size > QUICK_CHECK_BYTES:
            if self._is_known and not self._found_damaged.exists():
                return False
            import structlog  # which a short command need not import

            structlog.get_logger().info("checking the whole bus", file=str(self._file))
        if damage := await _find_damage(self._file):
            self._found_damaged.touch()
            raise damaged(self._file, damage)
        self._found_damaged.unlink(missing_ok=True)
        self._is_known = True
        return True

    def note_closed(self) -> None:
        """A process that is killed, or that has not seen the file sound, leaves no such note."""
        with suppress(OSError):  # the next start then reads all of the file
            if self._is_known:
                self._closed_as.write_bytes(self._version())

    def _version(self) -> bytes:
        stat = self._file.stat()
        return b"%d %d %d" % (stat.st_ino, stat.st_size, stat.st_mtime_ns)


async def _find_damage(file: Path) -> str | None:
    address = f"{file.as_uri()}?mode=ro"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as connection:
        checking = asyncio.ensure_future(asyncio.to_thread(find_damage, connection))
        try:
            return await asyncio.shield(checking)
        except sqlite3.Error as error:
            raise Unreachable(f"Cannot use {file}: {error}.") from error
        finally:
            connection.interrupt()
            await asyncio.gather(checking, return_exceptions=True)
