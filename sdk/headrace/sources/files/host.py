"""What the trigger service provides to a file watcher.

Files do not use the polling API of other sources, for two reasons. Notifications must wake the
watcher between polls. And no cursor can say which files have fired, as a file may arrive with any
name and time, so the service keeps a row for each file.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from headrace.sources.files.settling import Settling, Stamp
from headrace_events.config.secret_store import SecretStore
from headrace_events.messages.trigger_inbox import SettledFile

Result = TypeVar("Result")


class Host(Protocol):
    """A watcher may repeat itself, and forgets all when it stops: the core decides what is new."""

    secrets: SecretStore
    settling: Settling
    needs_baseline: bool  # if so, the first `observe` must be of every file
    notified: asyncio.Event  # set when a bucket's notification asks for a listing

    async def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Make a blocking call, which shows as the trigger's error while it is overdue."""

    async def observe(self, stamps: Mapping[str, Stamp | None]) -> None: ...

    async def note_listing(self, *present: Iterable[str]) -> None:
        """After a whole listing with no problem. A file that is in none of these is missing."""

    async def send(self, files: Sequence[SettledFile]) -> None: ...

    async def report_problems(self, problems: Sequence[str]) -> None: ...
