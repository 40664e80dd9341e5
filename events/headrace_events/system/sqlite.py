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
# How often a transaction takes in the writes that its own have led to.
_MOST_ROUNDS = 3
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
# Damage to a larger cache is found when that part is used, as a check would slow every command.
_CHECKED_CACHE_BYTES = 2**21


class CacheDamaged(Unreachable):
    """The file has been deleted, so the next try makes it again."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"The cache {path} was damaged, and is made again. Try again.")


def damaged(path: Path, how: object) -> Unreachable:
    return Unreachable(
        f"{path} is damaged: {how}. Stop every Headrace process, and restore a backup into a "
        "new folder. docs/reference/operations/recovery.md says what else can be done."
    )


def find_damage(connection: sqlite3.Connection) -> str | None:
    """It reads the whole file."""
    try:
        verdict: str = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
    except sqlite3.Error as error:
        if _is_damage(error):
            return str(error)
        raise
    return None if verdict == "ok" else verdict.splitlines()[-1]


def _is_damage(error: Exception) -> bool:
    """Not just busy or full. Damage inside a value has no error code of its own."""
    in_value = str(error).startswith(("Could not decode", "malformed JSON"))
    return in_value or type(error) is sqlite3.DatabaseError


def delete_database(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@dataclass
class _Write(Generic[Result]):
    apply: Callable[[sqlite3.Connection], Result]
    future: asyncio.Future[Result]
    on_commit: Callable[[Result], None] | None
    on_applied: Callable[[Result], bool] | None
    outcome: Result | Exception | None = None

    def may_lead_to_more(self) -> bool:
        if not self.on_applied or isinstance(self.outcome, Exception):
            return False
        return self.on_applied(cast(Result, self.outcome))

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

    def __init__(
        self, path: Path, lock: IO[bytes], schema: str, version: int | None, *, durable: bool
    ) -> None:
        self.path = path
        self.after_transaction: Callable[[bool], None] = lambda is_committed: None
        self.is_damaged = False
        self._lock = lock
        self._schema = schema
        self._version = version
        self._durable = durable
        self._reopening = asyncio.Lock()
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
            database = cls(path, lock, schema, version, durable=durable)
            try:
                await database._connect()
            except CacheDamaged:
                database.is_damaged = False
                await database._connect()
            try:
                yield database
            finally:
                database.after_transaction = lambda is_committed: None
                await database._close()

    async def _close(self) -> None:
        async with self._deadline():
            if self._committing:
                await asyncio.wait([self._committing])
            self._reader.close()
            await self._writer.on_thread(self._close_locked)
        await self._writer.close()

    async def _connect(self) -> None:
        self._writer = ThreadedConnection(lambda: self._prepare(self._schema, self._version))
        async with self._deadline():
            try:
                await self._writer
            except (NewerFormat, sqlite3.Error):
                self._writer.join()  # its thread must not outlive the event loop
                raise
            self._reader = sqlite3.connect(self.path, isolation_level=None)

    def rows(self, query: str, *arguments: object) -> list[Any]:
        self._require_sound()
        try:
            return self._reader.execute(query, arguments).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    async def reopen_if_damaged(self) -> bool:
        """Go on with a new file in place of a cache that has been deleted."""
        async with self._reopening:
            if was_damaged := self.is_damaged:
                await self._close()
                await self._connect()
                self.is_damaged = False
            return was_damaged

    def discard(self) -> None:
        """Delete a cache that has turned out to be damaged."""
        if not self.is_damaged:
            self.is_damaged = True
            delete_database(self.path)

    async def copy_to(self, path: Path) -> None:
        def copy() -> None:
            self._writer.raw.execute("VACUUM INTO ?", (str(path),))

        try:
            await self._writer.on_thread(copy)
        except sqlite3.Error as error:
            delete_database(path)
            raise self._failure(error) from error

    async def write(
        self,
        apply: Callable[[sqlite3.Connection], Result],
        on_commit: Callable[[Result], None] | None = None,
        on_applied: Callable[[Result], bool] | None = None,
    ) -> Result:
        """Run `apply` in a transaction, perhaps twice. If it raises, none of its changes stay.

        `on_commit` is called even if the caller has stopped waiting.

        `on_applied` may be called before that, in the open transaction. If it returns True, the
        writes of the next few turns of the event loop join the transaction. No timer or I/O is
        waited for. `after_transaction` says how it ended, before the next one begins.
        """
        self._require_sound()
        loop = asyncio.get_running_loop()
        write = _Write[Result](apply, loop.create_future(), on_commit, on_applied)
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
                writes, failure = await self._gather_writes(), None
                try:
                    await self._commit(writes)
                except (sqlite3.Error, OSError, ValueError) as error:
                    failure = self._failure(error)
                for write in writes:
                    write.resolve(failure or write.outcome)
                self.after_transaction(not failure)
        finally:
            self._committing = None

    async def _gather_writes(self) -> list[_Write[Any]]:
        # Let tasks that are about to write join this commit, without waiting on a timer.
        for _ in range(_YIELDS_BEFORE_COMMIT):
            await asyncio.sleep(0)
        writes, self._writes = self._writes, []
        return writes

    async def _commit(self, writes: list[_Write[Any]]) -> None:
        """Writes that join the transaction are added to `writes`."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await self._writer.on_thread(self._lock_and_apply, writes)
            return
        try:
            self._apply(writes)
            start = 0
            for _ in range(_MOST_ROUNDS):
                if not sum(each.may_lead_to_more() for each in writes[start:]):
                    break
                start = len(writes)
                writes += await self._gather_writes()
                self._apply(writes, start)
        except BaseException:
            self._finish(keep=False)
            raise
        await self._writer.on_thread(self._finish)

    def _lock_and_apply(self, writes: Sequence[_Write[Any]]) -> None:
        with self._locked(), self._writer.raw:
            self._apply(writes)

    def _apply(self, writes: Sequence[_Write[Any]], start: int = 0) -> None:
        if not start:
            self._writer.raw.execute("BEGIN IMMEDIATE")
        for write in writes[start:]:
            try:
                write.outcome = write.apply(self._writer.raw)
            except sqlite3.Error:
                raise
            except Exception as error:
                # This is rare, so repeating the others is cheaper than a savepoint for each.
                write.outcome = error
                self._writer.raw.rollback()
                return self._apply([it for it in writes if not isinstance(it.outcome, Exception)])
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
            if not self.path.stat().st_size:  # see shrinking.py
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
            # Some builds overwrite what is deleted, which takes as much room again in the WAL.
            connection.execute("PRAGMA secure_delete = FAST")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
            connection.execute(f"PRAGMA fullfsync = {self._durable}")
            connection.execute("PRAGMA cache_size = -4096")  # KiB; the system caches the rest
            connection.execute("PRAGMA journal_size_limit = 16777216")
            connection.executescript(f"BEGIN; {schema}; COMMIT")
            is_checked = not self._durable and self.path.stat().st_size <= _CHECKED_CACHE_BYTES
            if is_checked and (damage := find_damage(connection)):
                connection.close()
                raise sqlite3.DatabaseError(damage)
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

    def _require_sound(self) -> None:
        if self.is_damaged:
            raise CacheDamaged(self.path)

    def _locked_too_long(self) -> Unreachable:
        return Unreachable(f"Another process has had {self.path} locked for too long.")

    def _failure(self, error: Exception) -> Unreachable:
        if _is_damage(error):
            if self._durable:
                return damaged(self.path, error)
            self.discard()
            return CacheDamaged(self.path)
        if getattr(error, "sqlite_errorname", None) in _NO_ROOM:
            return Unreachable(
                f"The disk that holds {self.path.parent} is full. Free some space: what was "
                "accepted is safe, and running services go on by themselves."
            )
        return Unreachable(f"Cannot use {self.path}: {error}.")
