"""The events of a paused workflow, kept in order until it is resumed."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.messages.payloads import Payload
from headrace_events.messages.runs import PauseChanged, Release
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table


class Pause(Struct, frozen=True):
    """It outlasts the resume until all held events are released, so that none is overtaken."""

    paused_by: str | None
    head: int = 0  # the number of the next held batch to release
    tail: int = 0  # the number for the next batch to hold


class HeldEvents(Struct, frozen=True, omit_defaults=True):
    source: str
    events: Payload
    count: int = 1


PAUSES = Table("hold", Pause)
HELD = Table("held", HeldEvents)  # workflow/number
PAUSED_IN_PLANNER = Table("paused-in-planner", bool)


def paused_by(step: Step, workflow: str) -> str | None:
    pause = step.get(PAUSES, workflow)
    return pause.paused_by if pause else None


def tell_planner(step: Step, workflow: str, release: Release | None = None) -> None:
    """Queued runs are the planner's, so it has to hear when a pause begins or ends."""
    is_paused = bool(paused_by(step, workflow))
    if is_paused == bool(step.get(PAUSED_IN_PLANNER, workflow)):
        return
    step.emit(PauseChanged(workflow, is_paused, None if is_paused else release))
    if is_paused:
        step.put(PAUSED_IN_PLANNER, workflow, True)
    else:
        step.delete(PAUSED_IN_PLANNER, workflow)


def hold_if_paused(step: Step, workflow: str, source: str, events: Sequence[Event]) -> bool:
    if pause := step.get(PAUSES, workflow):
        step.put(HELD, held_key(workflow, pause.tail), to_hold(step, source, events))
        step.put(PAUSES, workflow, replace(pause, tail=pause.tail + 1))
    return pause is not None


def to_hold(step: Step, source: str, events: Sequence[Event]) -> HeldEvents:
    return HeldEvents(source, step.pack(msgspec.json.encode(events)), len(events))


def held_key(workflow: str, number: int) -> str:
    return f"{workflow}/{number:012}"
