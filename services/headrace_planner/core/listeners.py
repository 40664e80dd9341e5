"""Takes the trigger service's news of a source, and finds the waits and runs that it concerns.

Only the trigger service knows whether an event is still unread. So whoever must rule one out asks
it to catch up, and is checked again when it has. A source has one such question open at a time.
"""

from datetime import datetime

from msgspec.structs import replace

from headrace_events.clock import is_misdated
from headrace_events.messages.runs import CaughtUp, EventsRead, SourceDropped
from headrace_events.messages.trigger_inbox import CatchUp
from headrace_events.processor.step import SOON, Step
from headrace_planner.core import kept_events
from headrace_planner.core.listening_state import (
    LISTENERS,
    READINGS,
    Reading,
    reading_prefix,
    sortable,
    source_prefix,
    time_in,
)
from headrace_planner.core.work_items import DropSource, WakeListeners, WorkItem

_LISTENERS_PER_STEP = 100
_AFTER_ANY_ROW = "\U0010ffff"

News = EventsRead | CaughtUp | SourceDropped | WakeListeners


def on_news(step: Step, news: News) -> list[WorkItem]:
    """The work to do now. What does not fit in this step is left to later ones."""
    work: list[WorkItem] = []
    for wake in _wakes(step, news):
        for row, listener in step.scan(LISTENERS, wake.prefix, wake.start):
            if wake.end and row > wake.end:
                break
            if len(work) >= _LISTENERS_PER_STEP:
                step.set_timer(f"wake/{wake.prefix}", SOON, replace(wake, start=row))
                break
            if source := wake.dropped_source:
                work.append(DropSource(listener.run_id, listener.address, source=source))
            else:
                work.append(listener)
    return work


def _wakes(step: Step, news: News) -> list[WakeListeners]:
    match news:
        case EventsRead(workflow):
            return [WakeListeners(workflow, each) for each in kept_events.keep(step, news)]
        case CaughtUp(workflow, source, until):
            step.put(READINGS, source_prefix(workflow, source), Reading(until))
            prefix = reading_prefix(workflow, source)
            end = prefix + sortable(until) + _AFTER_ANY_ROW
            if later := next(step.scan(LISTENERS, prefix, end), None):
                # Ask for its time at least, which is ahead of now if the clock has gone back.
                ask_to_catch_up(step, workflow, source, time_in(later[0].removeprefix(prefix)))
            return [WakeListeners(workflow, prefix, end=end)]
        case SourceDropped(workflow, source):
            step.delete(READINGS, prefix := source_prefix(workflow, source))
            return [WakeListeners(workflow, prefix, dropped_source=source)]
    return [news]


def is_read_until(step: Step, workflow: str, source: str, time: datetime) -> bool:
    reading = step.get(READINGS, source_prefix(workflow, source))
    if not (reading and reading.until and reading.until >= time):
        return False
    # An answer from before the clock went back says nothing of what has come since.
    return is_misdated(time, step.now) or not is_misdated(reading.until, step.now)


def ask_to_catch_up(step: Step, workflow: str, source: str, time: datetime) -> None:
    reading = step.get(READINGS, prefix := source_prefix(workflow, source)) or Reading()
    if not reading.is_asked:
        step.put(READINGS, prefix, replace(reading, is_asked=True))
        step.emit(CatchUp(workflow, source, max(time, step.now)))


def confirm_source(step: Step, workflow: str, source: str) -> None:
    """The run may be of a version that is no longer deployed. If so, the answer will say that."""
    if not step.get(READINGS, source_prefix(workflow, source)):
        ask_to_catch_up(step, workflow, source, step.now)
