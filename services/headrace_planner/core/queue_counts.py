"""Tells the trigger service how many runs are queued, so that it can leave records unread."""

from itertools import islice

from headrace_events.messages.back_pressure import MOST_HOT_KEYS, CountQueued, CountReady
from headrace_events.processor.step import Step
from headrace_planner.core import slots
from headrace_planner.core.state import HOT_KEYS, QUEUED_BY_KEY


def answer(step: Step, request: CountQueued) -> None:
    workflow = request.workflow
    queue, by_key = slots.admission_of(step, workflow), step.get(QUEUED_BY_KEY, workflow) or 0
    hot = step.scan(HOT_KEYS, f"{workflow}/") if by_key else ()
    keys = tuple(key for _, key in islice(hot, MOST_HOT_KEYS))
    step.emit(CountReady(workflow, request.id, queue.tail - queue.head, by_key, keys))
