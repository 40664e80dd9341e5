"""The environments that a runner holds, one for each bundle that declares requirements."""

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from headrace import bundles
from headrace.environments.store import OWN_ENVIRONMENT, Environment, EnvironmentStore
from headrace_events.config.settings import Settings
from headrace_events.system.aio import cancel_and_wait

_WORTH_SAYING_SECONDS = 1


class _Hold:
    """Builds in a task of its own, so that attempts share the build and none's end cuts it off."""

    def __init__(self, store: EnvironmentStore, code: Path, log: FilteringBoundLogger) -> None:
        self.outcome = asyncio.Future[Environment | Exception]()
        self.task = asyncio.create_task(self._hold(store, code, log))

    async def _hold(self, store: EnvironmentStore, code: Path, log: FilteringBoundLogger) -> None:
        try:
            recipe = await asyncio.to_thread(bundles.requirement_files_in, code)
            async with store.using(recipe, lambda: log.info("building an environment")) as built:
                self.outcome.set_result(built)
                await asyncio.Future()
        except Exception as error:
            self.outcome.set_result(error)

    @property
    def is_spoilt(self) -> bool:
        if not self.outcome.done():
            return False
        outcome = self.outcome.result()
        return isinstance(outcome, Exception) or not outcome.is_complete


class EnvironmentShelf:
    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self._store = EnvironmentStore(settings)
        self._log = log
        self._holds: dict[str, _Hold] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def environment_of(
        self, bundle: str, code: Path, on_delay: Callable[[], object]
    ) -> Environment:
        if not bundles.has_requirement_files(code):
            return OWN_ENVIRONMENT
        if bundle in self._holds and self._holds[bundle].is_spoilt:
            self._holds.pop(bundle).task.cancel()
        if (hold := self._holds.get(bundle)) is None:
            hold = self._holds[bundle] = _Hold(self._store, code, self._log)
            self._tasks.add(hold.task)
            hold.task.add_done_callback(self._tasks.discard)
        if not hold.outcome.done():
            await asyncio.wait([hold.outcome], timeout=_WORTH_SAYING_SECONDS)
        if not hold.outcome.done():
            on_delay()
        if isinstance(outcome := await asyncio.shield(hold.outcome), Exception):
            raise outcome
        return outcome

    def forget_all_but(self, in_use: Collection[str | None]) -> None:
        for bundle in self._holds.keys() - set(in_use):
            self._holds.pop(bundle).task.cancel()

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)
