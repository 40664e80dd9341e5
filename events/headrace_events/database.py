"""A SQLite file that several processes can write safely."""

import asyncio
import fcntl
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, cast

import aiosqlite

from headrace_model.errors import NewerFormat, Unreachable

Result = TypeVar("Result")

WRITE_SECONDS = 30
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


@dataclass(slots=True)
class _Write(Generic[Result]):
    apply: Callable[[sqlite3.Connection], Result]
    outcome: Result | Exception | None = None


class Database(aiosqlite.Connection):
    """Writes run on aiosqlite's thread, and those that wait together share one commit.

    Reads run in the caller: under WAL they never wait for a writer, and an indexed read
    costs less than the hand-over to a thread would.
    """

    def __init__(
        self, path: Path, lock: IO[bytes], schema: str, *, durable: bool, version: int | None
    ) -> None:
        super().__init__(lambda: self._prepare(schema, durable, version), iter_chunk_size=64)
        self._thread.daemon = True  # a client that is never closed must not hang its program
        self.path = path
        self.after_commit: Callable[[], None] = lambda: None
        self._lock = lock
        self._is_cache = not durable
        self._writes: deque[_Write[Any]] = deque()
        self._reader: sqlite3.Connection

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, schema: str, *, durable: bool, version: int | None = None
    ) -> AsyncIterator["Database"]:
        """`durable` syncs each commit to disk. Otherwise it is a cache, which can lose its last
        few commits, and is thrown away if it is damaged. `version` is that of `schema`: a file
        that has a later one is refused untouched."""
        opening = partial(cls._open, path, schema, durable, version)
        async with AsyncExitStack() as stack:
            try:
                database = await stack.enter_async_context(opening())
            except Unreachable:
                if durable or path.exists():
                    raise
                database = await stack.enter_async_context(opening())
            yield database

    @classmethod
    @asynccontextmanager
    async def _open(
        cls, path: Path, schema: str, durable: bool, version: int | None
    ) -> AsyncIterator["Database"]:
        try:
            lock = path.with_suffix(".lock").open("ab")
        except OSError as error:
            raise Unreachable(f"Cannot use {path}: {error.strerror}.") from error
        with lock:
            database = cls(path, lock, schema, durable=durable, version=version)
            async with database._deadline():
                try:
                    await database
                except (NewerFormat, sqlite3.Error):
                    # aiosqlite stops its thread without waiting, and it must not outlive the loop.
                    database._thread.join()
                    raise
            try:
                with closing(sqlite3.connect(path, isolation_level=None)) as database._reader:
                    yield database
            finally:
                async with database._deadline():
                    await database._execute(database._close_locked)  # type: ignore[no-untyped-call]
                await database.close()

    def rows(self, query: str, *arguments: object) -> list[Any]:
        try:
            return self._reader.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    async def write(self, apply: Callable[[sqlite3.Connection], Result]) -> Result:
        """Run `apply` in a transaction. If it raises, none of its changes are kept."""
        write = _Write(apply)
        self._writes.append(write)
        async with self._deadline():
            await self._execute(self._commit_waiting)  # type: ignore[no-untyped-call]
        if isinstance(write.outcome, Exception):
            raise write.outcome
        return cast(Result, write.outcome)

    def _commit_waiting(self) -> None:
        if not self._writes:
            return
        with self._locked():
            writes = [self._writes.popleft() for _ in range(len(self._writes))]
            try:
                self._commit(writes)
            except sqlite3.Error as error:
                for write in writes:
                    write.outcome = self._failure(error)
                return
        self.after_commit()

    def _commit(self, writes: Sequence[_Write[Any]]) -> None:
        with self._conn as connection:
            connection.execute("BEGIN IMMEDIATE")
            for write in writes:
                connection.execute("SAVEPOINT write")
                try:
                    write.outcome = write.apply(connection)
                except sqlite3.Error:
                    raise
                except Exception as error:
                    write.outcome = error
                    connection.execute("ROLLBACK TO write")
                connection.execute("RELEASE write")

    def _prepare(self, schema: str, durable: bool, version: int | None) -> sqlite3.Connection:
        with self._locked():
            if version and (found := self._stored_version()) != version:
                if found > version:
                    raise NewerFormat(
                        f"{self.path} needs a newer Headrace: its tables are of version {found}, "
                        f"and this one knows up to {version}. Upgrade."
                    )
                schema += f"; PRAGMA user_version = {version}"
            connection = sqlite3.connect(self.path, isolation_level=None)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            connection.execute(f"PRAGMA fullfsync = {durable}")
            connection.execute("PRAGMA cache_size = -32768")  # KiB
            connection.execute("PRAGMA journal_size_limit = 16777216")
            connection.executescript(f"BEGIN; {schema}; COMMIT")
            return connection

    def _stored_version(self) -> int:
        # On closing, a writer would fold in a log that a crash left, and a reader would leave
        # behind a log that it had to make. Either would change a file that we may yet refuse.
        mode = "ro" if self.path.exists() and Path(f"{self.path}-wal").exists() else "rwc"
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, uri=True)) as connection:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])

    def _close_locked(self) -> None:
        with self._locked():
            self._conn.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # SQLite before 3.51.3 can lose a commit when one connection checkpoints while another
        # writes. One lock around both rules that out, and spares writers SQLite's busy sleeps.
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                yield
        except TimeoutError:
            raise Unreachable(f"Another process has had {self.path} locked for too long.") from None
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> Unreachable:
        if (
            self._is_cache and type(error) is sqlite3.DatabaseError
        ):  # damaged, not just busy or full
            for file in self.path.parent.glob(f"{self.path.name}*"):
                file.unlink(missing_ok=True)
        if getattr(error, "sqlite_errorname", None) in _NO_ROOM:
            return Unreachable(
                f"The disk that holds {self.path.parent} is full. Free some space: what was "
                "accepted is safe, and running services go on by themselves."
            )
        return Unreachable(f"Cannot use {self.path}: {error}.")
