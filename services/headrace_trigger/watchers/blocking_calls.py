"""Waits for blocking calls, and shows the trigger's error while they do not return."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from headrace_events.system.threads import in_own_thread
from headrace_trigger.watchers.context import Link

Result = TypeVar("Result")

PATIENCE_SECONDS = 30.0
_LONGEST_ERROR = 1000


class Errands:
    def __init__(self, place: str, link: Link) -> None:
        self._place = place
        self._link = link
        self._problems: Sequence[str] = ()
        self._overdue = 0
        self._patience = PATIENCE_SECONDS

    async def run(self, call: Callable[..., Result], *arguments: object) -> Result:
        """An overdue call is still waited for: another would only hang beside it."""
        began = time.monotonic()
        result = in_own_thread(call, *arguments)
        try:
            await asyncio.wait([result], timeout=self._patience)
            if not result.done():
                await self._wait_in_error(result)
                # A place that is merely large should not raise the alarm at every look.
                self._patience = max(self._patience, 2 * (time.monotonic() - began))
            return result.result()
        finally:
            result.cancel()

    async def looked(self, problems: Sequence[str]) -> None:
        """Call after each full look, with all that stood in its way."""
        self._problems = problems
        await self._show()

    async def _wait_in_error(self, result: asyncio.Future[Result]) -> None:
        self._overdue += 1
        try:
            await self._show()
            await asyncio.wait([result])
        finally:
            self._overdue -= 1

    async def _show(self) -> None:
        problems = [f"{self._place} does not answer."] if self._overdue else self._problems
        if not problems:
            return await self._link.looked()
        first = min(problems).encode(errors="backslashreplace").decode()[:_LONGEST_ERROR]
        others = f" (And {len(problems) - 1} more.)" if len(problems) > 1 else ""
        return await self._link.looked(first + others)
