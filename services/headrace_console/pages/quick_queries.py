"""Questions to the services that no page waits long for."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from headrace.client.async_client import AsyncClient
from headrace_events.messages.replies import TriggerState
from headrace_model.errors import Unreachable

Answer = TypeVar("Answer")

_PATIENCE_SECONDS = 0.4


class Asker(AsyncClient):
    async def triggers(self) -> dict[str, TriggerState]:
        return {state.workflow: state for state in await self._trigger_states()}

    async def trigger(self, workflow: str) -> TriggerState | None:
        return await self._trigger_state(workflow)


@dataclass
class _Question:
    asking: asyncio.Task[None] | None = None
    is_settled: bool = False  # it has had an answer, or gone without, at least once
    answer: Any = None


class Glances:
    """A question is out once at a time, however many pages are open. If its answer is slow,
    they show the one before."""

    def __init__(self) -> None:
        self._questions: dict[Hashable, _Question] = {}

    async def at(self, key: Hashable, ask: Callable[[], Awaitable[Answer]]) -> Answer | None:
        """None if the service does not answer."""
        question = self._questions.setdefault(key, _Question())

        async def settle() -> None:
            answer = None
            with suppress(Unreachable):
                answer = await ask()
            question.answer, question.is_settled = answer, True

        if question.asking is None or question.asking.done():
            question.asking = asyncio.create_task(settle())
        patience = _PATIENCE_SECONDS if question.is_settled else None
        await asyncio.wait([question.asking], timeout=patience)
        answer: Answer | None = question.answer
        return answer
