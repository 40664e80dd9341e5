"""Tells the planner when every event of a source that came by some time has been sent to it.

Of a topic or a polled source only its watcher can say that. Other events come over the bus, so the
question follows them through each partition that they may be in, and waits there for its input.
"""

from datetime import datetime
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.clock import is_misdated
from headrace_events.installation.catalog import Definition
from headrace_events.messages.runs import CaughtUp, SourceDropped
from headrace_events.messages.trigger_inbox import CatchUp, SourceCaughtUp
from headrace_events.processor.step import Step, Table
from headrace_events.topics import partition_of
from headrace_model.triggers import (
    Asset,
    Source,
    Topic,
    Trigger,
    Webhook,
    leaf_name,
    listened_source,
)


class PassOn(Struct, frozen=True, tag=True):
    """A timer, which fires once the partition has handled all that was in its input."""

    question: CatchUp


# The questions that a watcher has yet to answer: workflow/source -> the time for each leaf.
ASKED = Table("asked", dict[str, datetime])
# Before a leaf's name, it marks a question that this service asks itself, to close batches.
FOR_BATCHES = "batches of "


def on_question(step: Step, definition: Definition | None, asked: CatchUp, partitions: int) -> None:
    if asked.route is None:
        leaf = _leaves(definition.trigger).get(asked.source) if definition else None
        if leaf is None:
            return step.emit(SourceDropped(asked.workflow, asked.source))
        if not isinstance(leaf, Asset | Webhook):
            row = f"{asked.workflow}/{listened_source(leaf)}"
            return step.put(ASKED, row, (step.get(ASKED, row) or {}) | {asked.source: asked.until})
        route = _route(leaf, partitions) if isinstance(leaf, Asset) else ()
        return step.emit(replace(asked, route=route))
    name = f"{asked.workflow}/catch-up/{asked.source}/{len(asked.route)}"
    due = step.now if is_misdated(asked.until, step.now) else max(step.now, asked.until)
    return step.set_timer(name, due, PassOn(asked))


def pass_on(step: Step, definition: Definition | None, asked: CatchUp) -> None:
    if asked.route:
        step.emit(replace(asked, route=asked.route[1:]))
    elif definition and asked.source in _leaves(definition.trigger):
        step.emit(CaughtUp(asked.workflow, asked.source, asked.until))


def may_be_unread(leaf: Source, partitions: int) -> bool:
    """Whether its events may be on their way even when the workflow's partition has no input."""
    return isinstance(leaf, Topic) or (isinstance(leaf, Asset) and partitions > 1)


def ask_for_batches(
    step: Step, workflow: str, leaf: Source, until: datetime, partitions: int
) -> None:
    question, row = FOR_BATCHES + leaf_name(leaf), f"{workflow}/{leaf}"
    if isinstance(leaf, Asset):
        step.emit(CatchUp(workflow, question, until, _route(leaf, partitions)))
    else:  # an earlier question stands, or a watcher that is far behind would never answer
        step.put(ASKED, row, {question: until} | (step.get(ASKED, row) or {}))


def take_answered(step: Step, report: SourceCaughtUp) -> dict[str, datetime]:
    row = f"{report.workflow}/{report.source}"
    leaves = {
        leaf: until
        for leaf, until in (step.get(ASKED, row) or {}).items()
        if until <= report.until or is_misdated(until, step.now)
    }
    for leaf in leaves:
        _forget(step, row, leaf)
    return leaves


def on_deploy(step: Step, workflow: str, old: Trigger, new: Trigger) -> None:
    for leaf in old.leaves:
        if isinstance(leaf, Topic) and leaf_name(leaf) not in map(leaf_name, new.leaves):
            _forget(step, f"{workflow}/{leaf}", FOR_BATCHES + leaf_name(leaf))
    kept = _leaves(new)
    for name, leaf in _leaves(old).items():
        if name not in kept:
            step.emit(SourceDropped(workflow, name))
            _forget(step, f"{workflow}/{listened_source(leaf)}", name)


def _forget(step: Step, row: str, leaf: str) -> None:
    if others := {name: at for name, at in (step.get(ASKED, row) or {}).items() if name != leaf}:
        step.put(ASKED, row, others)
    else:
        step.delete(ASKED, row)


def _leaves(trigger: Trigger) -> dict[str, Source]:
    return {leaf_name(leaf): leaf for leaf in trigger.listens_to}


def _route(asset: Asset, partitions: int) -> tuple[str, ...]:
    return (*key_of_each(partitions), asset.name)


def key_of_each(partitions: int) -> tuple[str, ...]:
    keys: dict[int, str] = {}
    for key in map(str, count()):
        keys.setdefault(partition_of(key, partitions), key)
        if len(keys) == partitions:
            break
    return tuple(keys.values())
