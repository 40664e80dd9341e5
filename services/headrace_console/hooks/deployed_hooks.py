"""Which workflows listen to each hook, and whether this console has their secrets."""

import asyncio
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypeAlias

from headrace.history.local_copy import History
from headrace_console.hooks.signatures import keys_in
from headrace_events import topics
from headrace_events.config.secret_store import SecretStore
from headrace_events.installation.installation import Installation
from headrace_events.messages.trigger_inbox import SourceChecked
from headrace_events.records import Positions
from headrace_model.errors import Unreachable, UsageError
from headrace_model.triggers import Webhook

_CHECK_SECONDS = 5


class Listener(NamedTuple):
    workflow: str
    since: datetime


# Hooks of one name that differ in their secret or signature are different hooks.
_ByName: TypeAlias = dict[str, dict[Webhook, list[Listener]]]


class DeployedHooks:
    def __init__(self, installation: Installation, history: History) -> None:
        self._installation = installation
        self._history = history
        self._by_name: _ByName = {}
        self._read_to: Positions = {}

    async def current(self) -> _ByName:
        """As of the moment that they are asked for."""
        await self._history.catch_up(topics.DEPLOYMENTS)
        read_to = self._history.positions(self._installation.partitions(topics.DEPLOYMENTS))
        if read_to != self._read_to:
            by_name: _ByName = {}
            for workflow, each in self._history.deployed().items():
                for source in each.definition.trigger.sources:
                    if isinstance(source, Webhook):
                        listeners = by_name.setdefault(source.name, {}).setdefault(source, [])
                        listeners.append(Listener(workflow, each.since[str(source)].time))
            self._by_name, self._read_to = by_name, read_to
        return self._by_name

    def keys_of(self, hook: Webhook) -> list[bytes]:
        """Raises UsageError, with a message that is not for senders."""
        return keys_in(SecretStore(self._installation.settings).get(hook.secret), hook)

    async def keep_reporting(self) -> None:
        """Makes a missing secret the trigger's error, before any sender is turned away."""
        reported: dict[tuple[Listener, str], str | None] = {}
        while True:
            with suppress(Unreachable):
                errors = {
                    (listener, str(hook)): error
                    for hooks in (await self.current()).values()
                    for hook, listeners in hooks.items()
                    for error in [self._error_of(hook)]
                    for listener in listeners
                }
                if changed := errors.items() - reported.items():
                    await self._installation.publish(
                        *(SourceChecked(it.workflow, hook, error) for (it, hook), error in changed)
                    )
                reported = errors
            await asyncio.sleep(_CHECK_SECONDS)

    def _error_of(self, hook: Webhook) -> str | None:
        try:
            self.keys_of(hook)
        except UsageError as error:
            return f"The console turns away POST {hook.path}. {error}".strip()
        return None
