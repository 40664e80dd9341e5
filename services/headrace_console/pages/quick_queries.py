"""Queries to the services that a page waits for only briefly."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, TypeVar

from headrace_model.errors import Unreachable

Answer = TypeVar("Answer")

_WAIT_SECONDS = 0.4


class QuickQueries:
    """Only one of each query is under way at a time, however many pages are open. If its answer
    is slow, they show the previous one."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._answers: dict[Hashable, Any] = {}

    async def ask(self, key: Hashable, fetch: Callable[[], Awaitable[Answer]]) -> Answer | None:
        """None if the service does not answer."""

        async def update() -> None:
            try:
                self._answers[key] = await fetch()
            except Unreachable:
                self._answers[key] = None

        if key not in self._tasks or self._tasks[key].done():
            self._tasks[key] = asyncio.create_task(update())
        timeout = _WAIT_SECONDS if key in self._answers else None
        await asyncio.wait([self._tasks[key]], timeout=timeout)
        return self._answers.get(key)
