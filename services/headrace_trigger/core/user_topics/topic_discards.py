"""`discard --all` skips what waits on a workflow's topics, once each watcher has found the end."""

from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.operations import DiscardQueued
from headrace_events.processor.step import Step, Table
from headrace_model.errors import BadValue
from headrace_model.triggers import Topic
from headrace_trigger.core.user_topics.topic_positions import POSITIONS, Position, TopicChecked

# A topic that cannot be reached by then is skipped as far as it was last seen.
_LONGEST_WAIT = timedelta(seconds=5)


class Discard(Struct, frozen=True):
    then: DiscardQueued
    sources: tuple[str, ...]
    unchecked: tuple[str, ...]


class FinishDiscard(Struct, frozen=True, tag=True):
    workflow: str


DISCARDS = Table("topic-discard", Discard)  # workflow. While it has one, no record is taken


def begin(step: Step, definition: Definition, then: DiscardQueued) -> None:
    """`then` is sent with the skipped records added to its count. What waits read is kept."""
    name, leaves = definition.name, definition.trigger.leaves
    if not (sources := tuple(dict.fromkeys(str(it) for it in leaves if isinstance(it, Topic)))):
        step.emit(then)
        return
    if step.get(DISCARDS, name):
        raise BadValue(f"Another discard of {name} is under way. Try again in a moment.")
    step.put(DISCARDS, name, Discard(then, sources, sources))
    step.set_timer(f"{name}/discard", step.now + _LONGEST_WAIT, FinishDiscard(name))


def on_checked(step: Step, checked: TopicChecked) -> None:
    discard = step.get(DISCARDS, checked.workflow)
    if discard is None or discard.then.request != checked.discard:
        return
    if unchecked := tuple(each for each in discard.unchecked if each != checked.source):
        step.put(DISCARDS, checked.workflow, replace(discard, unchecked=unchecked))
    else:
        finish(step, checked.workflow)


def finish(step: Step, workflow: str) -> None:
    discard = step.require(DISCARDS, workflow)
    step.delete(DISCARDS, workflow)
    step.cancel_timer(f"{workflow}/discard")
    count = discard.then.discarded
    for source in discard.sources:
        if position := step.get(POSITIONS, row := f"{workflow}/{source}"):
            count += position.lag
            ends = {n: max(at, position.ends.get(n, 0)) for n, at in position.offsets.items()}
            step.put(POSITIONS, row, Position(position.topic_id, ends, ends, position.last_read))
    step.emit(replace(discard.then, discarded=count))
