"""The events of a paused workflow, kept in order until it is resumed."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.payloads import Payload
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table


class Hold(Struct, frozen=True):
    """It lasts until the last held event is let go, so that newer ones do not overtake."""

    paused_by: str | None
    head: int = 0
    tail: int = 0


class Held(Struct, frozen=True):
    source: str
    events: Payload


HOLDS = Table("hold", Hold)
HELD = Table("held", Held)  # workflow/number


def paused_by(step: Step, workflow: str) -> str | None:
    hold = step.get(HOLDS, workflow)
    return hold.paused_by if hold else None


def hold_back(step: Step, workflow: str, source: str, events: Sequence[Event]) -> bool:
    if hold := step.get(HOLDS, workflow):
        held = Held(source, step.pack(msgspec.json.encode(events)))
        step.put(HELD, held_key(workflow, hold.tail), held)
        step.put(HOLDS, workflow, replace(hold, tail=hold.tail + 1))
    return hold is not None


def held_key(workflow: str, number: int) -> str:
    return f"{workflow}/{number:012}"
