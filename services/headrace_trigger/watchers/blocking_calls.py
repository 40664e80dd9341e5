"""Waits for blocking calls, and shows the trigger's error while they do not return."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from headrace_events.system.threads import in_own_thread
from headrace_trigger.watchers.context import WatchContext

Result = TypeVar("Result")

SLOW_SECONDS = 30.0
_LONGEST_ERROR = 1000


class BlockingCalls:
    def __init__(self, context: WatchContext, overdue_error: str) -> None:
        self._overdue_error = overdue_error
        self._context = context
        self._problems: Sequence[str] = ()
        self._lasting_problem: str | None = None
        self._reporting = asyncio.Lock()
        self._overdue = 0
        self._slow_seconds = SLOW_SECONDS

    async def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """An overdue call is still waited for: another would only hang beside it."""
        began = time.monotonic()
        result = in_own_thread(function, *arguments)
        try:
            await asyncio.wait([result], timeout=self._slow_seconds)
            if not result.done():
                await self._wait_overdue(result)
                # A folder that is merely large should not raise an alert at every scan.
                self._slow_seconds = max(self._slow_seconds, 2 * (time.monotonic() - began))
            return result.result()
        finally:
            result.cancel()

    async def report_problems(self, problems: Sequence[str]) -> None:
        """Call after each full scan, with all that could not be read."""
        self._problems = problems
        await self._report()

    async def report_lasting_problem(self, problem: str | None) -> None:
        """One that no scan clears. It shows while the scans have none of their own."""
        if problem != self._lasting_problem:
            self._lasting_problem = problem
            await self._report()

    async def _wait_overdue(self, result: asyncio.Future[Result]) -> None:
        self._overdue += 1
        try:
            await self._report()
            await asyncio.wait([result])
        finally:
            self._overdue -= 1

    async def _report(self) -> None:
        async with self._reporting:  # or an older report could be the last to be published
            await self._context.report_health(self._error())

    def _error(self) -> str | None:
        problems = [self._overdue_error] if self._overdue else self._problems
        if not (first := min(problems, default=self._lasting_problem)):
            return None
        others = f" (And {len(problems) - 1} more.)" if len(problems) > 1 else ""
        return first.encode(errors="backslashreplace").decode()[:_LONGEST_ERROR] + others
