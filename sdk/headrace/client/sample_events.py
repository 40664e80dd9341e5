"""Turns sample data into the events of a run, as the workflow's trigger would have."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from headrace.client.audit import new_id
from headrace_events.messages.work import Event
from headrace_model import triggers
from headrace_model.errors import BadValue
from headrace_model.event_rules import Evaluator
from headrace_model.spec import Workflow
from headrace_model.values import to_json


class Samples(NamedTuple):
    events: list[Event]
    key: str | None
    params: dict[str, Any]


def samples_for(
    spec: Workflow, given: Sequence[Any], key: str | None, partition: str | None, now: datetime
) -> Samples:
    """`key` is the run's, if a person gave one. It is also the key of a topic's record."""
    leaves = [each for each in spec.trigger.leaves if isinstance(each, triggers.WithRules)]
    events, params = [], dict[str, Any]()
    for data in msgspec.json.decode(to_json(list(given), "The events' data")):
        event = Event(new_id(), "sample", spec.name, data, now, partition, key=key)
        if leaves:
            leaf, event, own = _taken(spec, leaves, event)
            leaves.append(leaves.pop(leaves.index(leaf)))  # so that each side of `&` gets one
            params |= own
        events.append(event)
    if len(keys := {each.key for each in events} - {None}) > 1:
        raise BadValue(f"A run has one key, but the events have {len(keys)}. Start one for each.")
    return Samples(events, next(iter(keys), key), params)


def _taken(
    spec: Workflow, leaves: Sequence[triggers.WithRules], sample: Event
) -> tuple[triggers.WithRules, Event, dict[str, Any]]:
    """By the first source whose rules take it."""
    refusals = []
    for leaf in leaves:
        rules = Evaluator(triggers.rules_of(leaf))
        kind, name = triggers.kind_and_name_of_events(leaf)
        record_key = sample.key if isinstance(leaf, triggers.Topic) else None
        event = replace(sample, kind=kind, name=name, record_key=record_key)
        try:
            if rules.takes(event):
                event = replace(event, key=sample.key or rules.key_of(event))
                return leaf, event, rules.params_of(event, spec.params)
            refusals.append(f"It does not pass the filter of {triggers.leaf_name(leaf)}.")
        except BadValue as problem:
            refusals.append(str(problem))
    raise BadValue(f"The event would not start {spec.name!r}. {' '.join(refusals)}")
