"""Every use of aiosqlite's private parts. Check this file when you upgrade aiosqlite.

Its public methods hand each statement to its thread, which costs more than most statements do.
"""

import sqlite3
from collections.abc import Callable

import aiosqlite


class ThreadedConnection(aiosqlite.Connection):
    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        super().__init__(connect, iter_chunk_size=64)
        self._thread.daemon = True  # a client that is never closed must not hang its program

    @property
    def raw(self) -> sqlite3.Connection:
        return self._conn

    async def on_thread(self, call: Callable[..., None], *arguments: object) -> None:
        await self._execute(call, *arguments)  # type: ignore[no-untyped-call]

    def join(self) -> None:
        """After a failure to connect, aiosqlite stops its thread but does not wait for it."""
        self._thread.join()
