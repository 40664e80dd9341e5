"""A SQLite file that several processes can write safely."""

import asyncio
import fcntl
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, cast

from headrace_events.system.aiosqlite_internals import ThreadedConnection
from headrace_model.errors import NewerFormat, Unreachable

Result = TypeVar("Result")

WRITE_SECONDS = 30
_YIELDS_BEFORE_COMMIT = 4
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")


@dataclass
class _Write(Generic[Result]):
    apply: Callable[[sqlite3.Connection], Result]
    future: asyncio.Future[Result]
    on_commit: Callable[[Result], None] | None
    outcome: Result | Exception | None = None

    def resolve(self, outcome: Result | Exception | None) -> None:
        if isinstance(outcome, Exception):
            if not self.future.done():
                self.future.set_exception(outcome)
            return
        if not self.future.done():
            self.future.set_result(cast(Result, outcome))
        if self.on_commit:
            self.on_commit(cast(Result, outcome))


class Database:
    """Writes that wait together share one commit.

    Only what can block runs on aiosqlite's thread: waiting for another writer, and the commit
    itself. A statement costs less than the hand-over would, and under WAL no read waits.
    """

    def __init__(self, path: Path, lock: IO[bytes], *, durable: bool) -> None:
        self.path = path
        self.after_commit: Callable[[], None] = lambda: None
        self._lock = lock
        self._durable = durable
        self._writes: list[_Write[Any]] = []
        self._committing: asyncio.Task[None] | None = None
        self._reader: sqlite3.Connection

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, schema: str, *, durable: bool, version: int | None = None
    ) -> AsyncIterator["Database"]:
        """`durable` syncs each commit to disk. Otherwise it is a cache, which can lose its last
        few commits, and is thrown away if it is damaged. `version` is that of `schema`: a file
        that has a later one is refused untouched."""
        try:
            lock = path.with_suffix(".lock").open("ab")
        except OSError as error:
            raise Unreachable(f"Cannot use {path}: {error.strerror}.") from error
        with lock:
            database = cls(path, lock, durable=durable)
            try:
                await database._connect(schema, version)
            except Unreachable:
                if durable or path.exists():
                    raise
                await database._connect(schema, version)  # the damaged cache has been deleted
            try:
                with closing(sqlite3.connect(path, isolation_level=None)) as database._reader:
                    try:
                        yield database
                    finally:
                        database.after_commit = lambda: None
            finally:
                async with database._deadline():
                    if database._committing:
                        await asyncio.wait([database._committing])
                    await database._writer.on_thread(database._close_locked)
                await database._writer.close()

    async def _connect(self, schema: str, version: int | None) -> None:
        self._writer = ThreadedConnection(lambda: self._prepare(schema, version))
        async with self._deadline():
            try:
                await self._writer
            except (NewerFormat, sqlite3.Error):
                self._writer.join()  # its thread must not outlive the event loop
                raise

    def rows(self, query: str, *arguments: object) -> list[Any]:
        try:
            return self._reader.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    async def write(
        self,
        apply: Callable[[sqlite3.Connection], Result],
        on_commit: Callable[[Result], None] | None = None,
    ) -> Result:
        """Run `apply` in a transaction, perhaps twice. If it raises, none of its changes stay.

        `on_commit` is called even if the caller has stopped waiting.
        """
        loop = asyncio.get_running_loop()
        write = _Write[Result](apply, loop.create_future(), on_commit)
        self._writes.append(write)
        self._committing = self._committing or loop.create_task(self._commit_waiting())
        timeout = loop.call_later(WRITE_SECONDS, lambda: write.resolve(self._locked_too_long()))
        try:
            return await write.future
        finally:
            timeout.cancel()

    async def _commit_waiting(self) -> None:
        try:
            while self._writes:
                # Let tasks that are about to write join this commit, without waiting on a timer.
                for _ in range(_YIELDS_BEFORE_COMMIT):
                    await asyncio.sleep(0)
                writes, self._writes, failure = self._writes, [], None
                try:
                    await self._commit(writes)
                except (sqlite3.Error, OSError, ValueError) as error:
                    failure = self._failure(error)
                for write in writes:
                    write.resolve(failure or write.outcome)
                if not failure:
                    self.after_commit()
        finally:
            self._committing = None

    async def _commit(self, writes: Sequence[_Write[Any]]) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await self._writer.on_thread(self._lock_and_apply, writes)
            return
        try:
            self._apply(writes)
        except BaseException:
            self._finish(keep=False)
            raise
        await self._writer.on_thread(self._finish)

    def _lock_and_apply(self, writes: Sequence[_Write[Any]]) -> None:
        with self._locked(), self._writer.raw:
            self._apply(writes)

    def _apply(self, writes: Sequence[_Write[Any]]) -> None:
        self._writer.raw.execute("BEGIN IMMEDIATE")
        for write in writes:
            try:
                write.outcome = write.apply(self._writer.raw)
            except sqlite3.Error:
                raise
            except Exception as error:
                # This is rare, so repeating the others is cheaper than a savepoint for each.
                write.outcome = error
                self._writer.raw.rollback()
                return self._apply([other for other in writes if other is not write])
        return None

    def _finish(self, *, keep: bool = True) -> None:
        try:
            with self._writer.raw:  # commits, and rolls back if that fails
                if not keep:
                    self._writer.raw.rollback()
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _prepare(self, schema: str, version: int | None) -> sqlite3.Connection:
        with self._locked():
            if version and (found := self._stored_version()) != version:
                if found > version:
                    raise NewerFormat(
                        f"{self.path} needs a newer Headrace: its tables are of version {found}, "
                        f"and this one knows up to {version}. Upgrade."
                    )
                schema += f"; PRAGMA user_version = {version}"
            connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            connection.execute(f"PRAGMA fullfsync = {self._durable}")
            connection.execute("PRAGMA cache_size = -4096")  # KiB; the system caches the rest
            connection.execute("PRAGMA journal_size_limit = 16777216")
            connection.executescript(f"BEGIN; {schema}; COMMIT")
            return connection

    def _stored_version(self) -> int:
        # On closing, a writer would checkpoint a WAL that a crash left, and a reader would leave
        # behind a WAL that it had to make. Either would change a file that we may yet refuse.
        mode = "ro" if self.path.exists() and Path(f"{self.path}-wal").exists() else "rwc"
        address = f"{self.path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, uri=True)) as connection:
            return int(connection.execute("PRAGMA user_version").fetchone()[0])

    def _close_locked(self) -> None:
        with self._locked():
            self._writer.raw.close()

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
            raise self._locked_too_long() from None
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _locked_too_long(self) -> Unreachable:
        return Unreachable(f"Another process has had {self.path} locked for too long.")

    def _failure(self, error: Exception) -> Unreachable:
        is_damaged = type(error) is sqlite3.DatabaseError  # not just busy or full
        if is_damaged and not self._durable:
            for file in self.path.parent.glob(f"{self.path.name}*"):
                file.unlink(missing_ok=True)
        if getattr(error, "sqlite_errorname", None) in _NO_ROOM:
            return Unreachable(
                f"The disk that holds {self.path.parent} is full. Free some space: what was "
                "accepted is safe, and running services go on by themselves."
            )
        return Unreachable(f"Cannot use {self.path}: {error}.")
