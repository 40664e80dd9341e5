"""Tells the trigger service how many runs are queued, so that it can leave records unread."""

from itertools import islice

from headrace_events.messages.back_pressure import (
    HOT_KEY_RUNS,
    MOST_HOT_KEYS,
    RUNS_BETWEEN_COUNTS,
    CountQueued,
    CountReady,
)
from headrace_events.processor.step import Step
from headrace_planner.core import slots
from headrace_planner.core.state import HOT_KEYS, KEY_QUEUES, QUEUED_BY_KEY


def answer(step: Step, request: CountQueued) -> None:
    workflow = request.workflow
    queue, by_key = slots.admission_of(step, workflow), step.get(QUEUED_BY_KEY, workflow) or 0
    hot = dict(islice(step.scan(HOT_KEYS, f"{workflow}/"), MOST_HOT_KEYS)) if by_key else {}
    for name in hot:
        by_key -= min(step.require(KEY_QUEUES, name).queued - HOT_KEY_RUNS, RUNS_BETWEEN_COUNTS)
    keys = tuple(hot.values())
    step.emit(CountReady(workflow, request.id, queue.tail - queue.head, by_key, keys))
