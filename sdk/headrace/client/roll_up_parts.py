"""Gives a roll-up's run that a person asks for the parts that a triggered one would have.

With none, a task that adds up its events would succeed, and write a total of nothing.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from headrace.client.audit import request_fields
from headrace.client.bus import readers, rpc
from headrace_events.installation.catalog import Definition
from headrace_events.installation.installation import Installation
from headrace_events.messages.operations import AskParts
from headrace_events.messages.replies import Parts
from headrace_events.messages.runs import RunRequest
from headrace_model.errors import UsageError, listed

_PARTS_PER_QUESTION = 1000
_PERIODS_SHOWN = 3


async def parts_of(
    installation: Installation,
    definition: Definition,
    partitions: Sequence[str | None],
    *,
    allow_incomplete: bool,
) -> dict[str | None, Parts]:
    """By partition. Empty if the workflow has no roll-up."""
    name, trigger, now = definition.name, definition.trigger, datetime.now(UTC)
    if not (trigger.on and (roll_ups := trigger.roll_ups)):
        return {}
    can_do_without = trigger.on.holds(lambda leaf: not trigger.windows_of(leaf))
    if None in partitions and not (allow_incomplete or can_do_without):
        example = roll_ups[0].calendar.last_ended(now)
        raise UsageError(
            f"{name} rolls up the parts of one period. Say which, as in --partition {example}, "
            "or pass --allow-incomplete to run it with no parts."
        )
    named, found = list(filter(None, partitions)), dict[str | None, Parts]()
    size = sum(each.size(each.calendar.holding(now)) for each in roll_ups)
    count = max(1, _PARTS_PER_QUESTION // size)
    for start in range(0, len(named), count):
        asked = tuple(named[start : start + count])
        answer = await rpc.ask(installation, AskParts(*request_fields(name), asked))
        found.update(zip(asked, msgspec.convert(answer, list[Parts]), strict=True))
    problems = [each.problem for each in found.values() if each.problem]
    if problems and not allow_incomplete:
        raise UsageError(
            f"{name} needs every part of a period, but {listed(problems, _PERIODS_SHOWN)}. "
            "Backfill the workflow that makes the parts, which then runs this one, or choose "
            "other periods. To run it with only the parts that there are, pass --allow-incomplete."
        )
    return found


async def with_parts(
    installation: Installation, request: RunRequest, parts: Parts | None
) -> RunRequest:
    """They are only cited, so one that no triggered run has taken stays pending."""
    if not (parts and parts.payloads):
        return request
    own, *cited = await readers.events_in(installation, [request.events, *parts.payloads])
    events = own + [replace(event, context=True) for each in cited for event in each]
    return replace(request, events=await installation.blobs.pack(msgspec.json.encode(events)))
