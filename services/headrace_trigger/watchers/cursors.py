"""The cursor that the core keeps for a source, which is the only memory that counts.

A report names the position that it starts from and is dropped if the cursor is elsewhere, so any
report can safely be made twice.
"""

import asyncio
from contextlib import suppress

import msgspec

from headrace_events.messages.trigger_inbox import TableAdvanced
from headrace_trigger.core.cursors import CURSORS, Cursor
from headrace_trigger.watchers.context import Link

_RESEND_SECONDS = 10
_CURSOR_POLL_SECONDS = 0.02


def cursor_of(link: Link) -> Cursor | None:
    return link.stored(CURSORS, f"{link.workflow}/{link.source}")


async def advance(link: Link, cursor: Cursor | None, position: str, data: object) -> None:
    """Returns once the cursor has moved, or it is time to look and report again."""
    previous = cursor.position if cursor else None
    json = msgspec.json.encode(data).decode() if data else None
    await link.publish(TableAdvanced(link.workflow, link.source, previous, position, json))
    with suppress(TimeoutError):
        async with asyncio.timeout(_RESEND_SECONDS):
            while cursor_of(link) == cursor:
                await asyncio.sleep(_CURSOR_POLL_SECONDS)
