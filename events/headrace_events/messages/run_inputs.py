"""Tells whether two runs of a workflow were given the same parameters and the same input."""

from collections.abc import Iterable, Iterator

import msgspec

from headrace_events.messages.work import Event
from headrace_model.triggers import Trigger


def inputs_of(params: str, events: Iterable[Event], trigger: Trigger) -> tuple[str, ...]:
    """Equal for a run and for one that corrects it."""
    data = sorted(set(map(_in_one_form, _data_of(events, trigger))))
    return _in_one_form(msgspec.json.decode(params)), *data


def _data_of(events: Iterable[Event], trigger: Trigger) -> Iterator[object]:
    """What tells the run's data from another's. An event that only says when to run does not."""
    has_sides = bool(trigger.on and trigger.on.has_alternatives())
    for event in events:
        match event.kind:
            case "cron" | "parent":
                pass
            case "asset" if event.data:
                yield event.kind, event.name, event.partition, event.data
            case "asset" | "run":
                if has_sides:
                    yield event.kind, event.name
            case "file":  # a later version of a file corrects it
                yield event.kind, event.name
            case _:
                yield event.kind, event.name, event.id, event.data


def _in_one_form(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()
