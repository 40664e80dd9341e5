"""Queries to the services that a page waits for only briefly."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from headrace.client.async_client import AsyncClient
from headrace_events.messages.replies import TriggerState
from headrace_model.errors import Unreachable

Answer = TypeVar("Answer")

_WAIT_SECONDS = 0.4


class TriggerClient(AsyncClient):
    async def triggers(self) -> dict[str, TriggerState]:
        return {state.workflow: state for state in await self._bus.trigger_states()}

    async def trigger(self, workflow: str) -> TriggerState | None:
        return await self._bus.trigger_state(workflow)


@dataclass
class _Query:
    task: asyncio.Task[None] | None = None
    has_finished: bool = False  # at least once, with or without an answer
    answer: Any = None


class QuickQueries:
    """Only one of each query is under way at a time, however many pages are open. If its answer
    is slow, they show the previous one."""

    def __init__(self) -> None:
        self._queries: dict[Hashable, _Query] = {}

    async def ask(self, key: Hashable, fetch: Callable[[], Awaitable[Answer]]) -> Answer | None:
        """None if the service does not answer."""
        query = self._queries.setdefault(key, _Query())

        async def update() -> None:
            answer = None
            with suppress(Unreachable):
                answer = await fetch()
            query.answer, query.has_finished = answer, True

        if query.task is None or query.task.done():
            query.task = asyncio.create_task(update())
        timeout = _WAIT_SECONDS if query.has_finished else None
        await asyncio.wait([query.task], timeout=timeout)
        answer: Answer | None = query.answer
        return answer
