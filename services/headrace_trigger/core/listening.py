"""Sends the planner the events that runs wait for or are cancelled by. A pause holds none back."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.runs import EventsRead
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step
from headrace_model import limits
from headrace_model.errors import BadValue
from headrace_model.event_rules import Evaluator
from headrace_model.triggers import FOR_WAITS, leaf_name, listened_source
from headrace_trigger.core.failed_events import dead_letter

_EVENTS_PER_MESSAGE = 100  # which the planner takes in one step


def offer(step: Step, definition: Definition, source: str, events: Sequence[Event]) -> None:
    workflow, trigger = definition.name, definition.trigger
    for leaf in trigger.listens_to:
        # Under this name a dead letter is replayed to waits alone, and starts no second run.
        for_waits = f"{leaf}{FOR_WAITS}"
        if source not in (str(listened_source(leaf)), for_waits):
            continue
        rules, taken = Evaluator(getattr(leaf, "rules", None)), []
        for event in events:
            try:
                if rules.takes(event):
                    key = rules.key_of(event)
                    taken.append(replace(event, key=key, record_key=None, headers={}))
            except BadValue as problem:
                dead_letter(step, workflow, for_waits, event, str(problem))
        lookback = trigger.lookback.total_seconds()
        for json in _in_parts(taken):
            step.emit(EventsRead(workflow, leaf_name(leaf), step.pack(json), lookback))


def _in_parts(events: Sequence[Event]) -> Iterator[bytes]:
    """JSON lists, of which only one with a single large event needs a blob."""
    part: list[bytes] = []
    size = 1
    for json in map(msgspec.json.encode, events):
        if part and (size + len(json) >= limits.INLINE_BYTES or len(part) == _EVENTS_PER_MESSAGE):
            yield b"[%b]" % b",".join(part)
            part, size = [], 1
        part.append(json)
        size += len(json) + 1
    if part:
        yield b"[%b]" % b",".join(part)
