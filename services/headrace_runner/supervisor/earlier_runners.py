"""Finds the runners of this machine that were killed, so that nobody waits for their leases."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from headrace_events.installation.installation import Installation
from headrace_model.errors import UsageError
from headrace_runner import presence

_CHECK_SECONDS = 0.2
_CHECKS = 50  # a killed runner's tasks have two seconds to end


class EarlierRunners:
    def __init__(self, installation: Installation, log: FilteringBoundLogger) -> None:
        self.gone: tuple[str, ...] = ()  # for heartbeats to list
        self._installation = installation
        self._log = log
        self._own: Path | None = None
        self._earlier: list[Path] = []

    def join(self, runner: str, held: ExitStack) -> int | None:
        """Gives the descriptor for this runner's reapers, if it has a cache folder to write in."""
        try:
            own = self._installation.cache_folder() / "runners" / runner
            descriptor = held.enter_context(presence.present(own))
            self._own, self._earlier = own, [it for it in own.parent.iterdir() if it != own]
        except (OSError, UsageError) as error:
            self._log.info("if killed, it is missed only after its lease", error=str(error))
            return None
        return descriptor

    def leave(self) -> None:
        """After its last heartbeat, when there is nothing more to tell of this runner."""
        if self._own:
            presence.remove(self._own)

    async def watch(self, on_found: Callable[[], None]) -> None:
        for folder in self._earlier:
            presence.remove_if_abandoned(folder)
        for _ in range(_CHECKS if self._earlier else 0):
            unknown = (it for it in self._earlier if it.name not in self.gone)
            if found := [it.name for it in unknown if presence.is_gone(it)]:
                self.gone += tuple(found)
                on_found()
            await asyncio.sleep(_CHECK_SECONDS)

    def forget(self, told: tuple[str, ...]) -> None:
        """Once a heartbeat that lists them is on the bus."""
        for folder in self._earlier:
            if folder.name in told:
                presence.remove(folder)
        self.gone = tuple(it for it in self.gone if it not in told)
