"""The environments that a runner holds, one for each bundle that declares requirements."""

import asyncio
from collections.abc import Callable, Collection
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from headrace.bundles.archive import requirement_files_in
from headrace.environments.store import OWN_ENVIRONMENT, Environment, EnvironmentStore
from headrace_events.config.settings import Settings
from headrace_events.system.aio import cancel_and_wait
from headrace_runner.supervisor.bundle_cache import Unpacked

_SECONDS_BEFORE_NOTICE = 1


class _Entry:
    """Builds and holds an environment in its own task, so that no attempt's end stops the build."""

    def __init__(self, store: EnvironmentStore, code: Path, log: FilteringBoundLogger) -> None:
        self.outcome = asyncio.Future[Environment | Exception]()
        self.task = asyncio.create_task(self._hold(store, code, log))

    async def _hold(self, store: EnvironmentStore, code: Path, log: FilteringBoundLogger) -> None:
        try:
            files = await asyncio.to_thread(requirement_files_in, code)
            async with store.using(files, lambda: log.info("building an environment")) as built:
                self.outcome.set_result(built)
                await asyncio.Future()
        except Exception as error:
            self.outcome.set_result(error)

    @property
    def is_broken(self) -> bool:
        if not self.outcome.done():
            return False
        outcome = self.outcome.result()
        return isinstance(outcome, Exception) or not outcome.is_complete


class EnvironmentCache:
    def __init__(self, settings: Settings, log: FilteringBoundLogger) -> None:
        self._store = EnvironmentStore(settings)
        self._log = log
        self._entries: dict[str, _Entry] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def environment_of(
        self, bundle: str, code: Unpacked, on_delay: Callable[[], object]
    ) -> Environment:
        if not code.has_requirements:
            return OWN_ENVIRONMENT
        if bundle in self._entries and self._entries[bundle].is_broken:
            self._entries.pop(bundle).task.cancel()
        if (entry := self._entries.get(bundle)) is None:
            entry = self._entries[bundle] = _Entry(self._store, Path(code.folder), self._log)
            self._tasks.add(entry.task)
            entry.task.add_done_callback(self._tasks.discard)
        if not entry.outcome.done():
            await asyncio.wait([entry.outcome], timeout=_SECONDS_BEFORE_NOTICE)
        if not entry.outcome.done():
            on_delay()
        if isinstance(outcome := await asyncio.shield(entry.outcome), Exception):
            raise outcome
        return outcome

    def keep_only(self, in_use: Collection[str | None]) -> None:
        for bundle in self._entries.keys() - set(in_use):
            self._entries.pop(bundle).task.cancel()

    async def close(self) -> None:
        await cancel_and_wait(*self._tasks)
