"""`.batch` and `.debounce`: collects each key's events, and decides when they go on together.

The events' own times decide which of them share a batch, so reading them late changes nothing.
The service's clock only closes a batch that no later event has closed.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.work import Event
from headrace_events.processor.step import SOON, Step
from headrace_model import limits
from headrace_model.names import derive_id
from headrace_model.triggers import Batch, Debounce, Topic, leaf_name, rules_of
from headrace_trigger.core import catching_up
from headrace_trigger.core.by_key.event_groups import EventGroups
from headrace_trigger.core.by_key.group_rows import Addition, Group, Slot, Window
from headrace_trigger.core.paused_events import PAUSES
from headrace_trigger.core.pending_events import PendingEvents
from headrace_trigger.core.user_topics import back_pressure

_CLOSED_PER_STEP = 200
_encode = msgspec.json.Encoder().encode


class CloseBatches(Struct, frozen=True, tag=True):
    """A leaf's one timer. It fires once the service has handled its input up to `up_to`."""

    workflow: str
    leaf: str
    up_to: datetime
    is_read: bool = False  # whether the leaf's source is known to be read that far


class OpenBatches:
    def __init__(
        self, step: Step, definition: Definition, leaf: str, batching: Batch | Debounce
    ) -> None:
        self._step = step
        self._offset = step.clock_offset
        self._workflow = definition.name
        self._groups = EventGroups(step, definition.name, leaf, "batch")
        self._pending = PendingEvents(step, definition)
        self._most_events = batching.size if isinstance(batching, Batch) else limits.BATCH_EVENTS
        self._max_wait = batching.wait if isinstance(batching, Batch) else batching.max_wait
        self._quiet = batching.quiet if isinstance(batching, Debounce) else None
        self._first_wait: timedelta = min(filter(None, (self._max_wait, self._quiet)))

    def add(self, events: Sequence[Event]) -> None:
        by_slot: dict[tuple[str | None, str | None], list[Event]] = defaultdict(list)
        for event in events:
            by_slot[event.key, event.partition].append(event)
        left = [self._close_complete(Slot(*slot), own) for slot, own in by_slot.items()]
        self._groups.append(*filter(None, left))
        workflow, leaf = self._workflow, self._groups.leaf
        is_armed = self._step.due_time(_timer(workflow, leaf)) is not None
        if self._groups.totals.groups and not is_armed:
            _arm(self._step, workflow, leaf, self._step.now + self._first_wait)
        elif is_armed and not self._groups.totals.groups:
            disarm(self._step, workflow, leaf)

    def close_due(self, read_up_to: datetime) -> None:
        step, groups, size = self._step, self._groups, 0
        up_to = read_up_to + step.clock_offset
        due: list[tuple[Slot, Group, Window]] = []
        next_due = None
        for slot, group in groups.scan():
            assert group.window
            is_full = len(due) == _CLOSED_PER_STEP or size > limits.BATCH_BYTES
            if is_full or group.window.listed > up_to:
                next_due = group.window.listed
                break
            due.append((slot, group, group.window))
            size += group.size
        for slot, group, window in due:
            if window.due <= up_to:
                self._close(slot, group, [])
            else:
                groups.append((slot, group, [], replace(window, listed=window.due)))
                next_due = min(next_due or window.due, window.due)
        if next_due and next_due <= up_to:
            again = CloseBatches(self._workflow, groups.leaf, read_up_to, is_read=True)
            step.set_timer(_timer(self._workflow, groups.leaf), SOON, again)
        elif next_due:
            _arm(step, self._workflow, groups.leaf, max(next_due - step.clock_offset, step.now))

    def _close_complete(self, slot: Slot, events: list[Event]) -> Addition | None:
        """Close each batch that these events complete. Gives what is left for the open one."""
        group, max_wait, quiet = self._groups.get(slot), self._max_wait, self._quiet
        count, size, window = (group.count, group.size, group.window) if group else (0, 0, None)
        offset = self._offset
        first, last = (window.first, window.last) if window else (events[0].time + offset,) * 2
        encoded = list(map(_encode, events))
        start = 0  # of the events that are in no closed batch
        for index, event in enumerate(events):
            time, length = event.time + offset, len(encoded[index])
            if count and (
                (max_wait and time - first >= max_wait)
                or (quiet and time - last >= quiet)
                or size + length + count + 2 > limits.BATCH_BYTES  # with commas and brackets
            ):
                self._close(slot, group, events[start:index])
                group, count, size, start = None, 0, 0, index
            if not count:
                first = last = time
            elif time > last:
                last = time
            count, size = count + 1, size + length
            if count == self._most_events:
                self._close(slot, group, events[start : index + 1])
                group, count, size, start = None, 0, 0, index + 1
        return (slot, group, encoded[start:], self._window(group, first, last)) if count else None

    def _window(self, group: Group | None, first: datetime, last: datetime) -> Window:
        if not (group and (old := group.window)):
            due = (now := self._step.steady) + self._first_wait
            return Window(first, last, now, due, due)
        if not self._quiet:
            return old
        due = self._step.steady + self._quiet
        if self._max_wait:
            due = min(due, old.opened + self._max_wait)
        return Window(first, last, old.opened, due, old.listed)

    def _close(self, slot: Slot, group: Group | None, newer: list[Event]) -> None:
        stored = self._groups.take(slot, group) if group else []
        self._pending.add(self._groups.leaf, stored + newer)


def on_timer(step: Step, definition: Definition, timer: CloseBatches, partitions: int) -> None:
    """Events that belong in these batches may be held, or unread. If so, the batches stay open."""
    if step.get(PAUSES, definition.name):
        return  # until `rearm`
    timer = replace(timer, up_to=min(timer.up_to, step.now))  # the clock may have gone back
    for leaf in definition.trigger.leaves:
        if leaf_name(leaf) == timer.leaf and (batching := rules_of(leaf).batching):
            if not timer.is_read and catching_up.may_be_unread(leaf, partitions):
                catching_up.ask_for_batches(step, definition.name, leaf, timer.up_to, partitions)
            elif isinstance(leaf, Topic) and back_pressure.load_of(step, definition.name).is_full:
                back_pressure.put_off_batches(step, definition.name, timer.leaf, timer.up_to)
            else:
                OpenBatches(step, definition, timer.leaf, batching).close_due(timer.up_to)


def on_read(step: Step, workflow: str, question: str, up_to: datetime) -> None:
    """The answer to `catching_up.ask_for_batches`."""
    leaf = question.removeprefix(catching_up.FOR_BATCHES)
    step.set_timer(_timer(workflow, leaf), SOON, CloseBatches(workflow, leaf, up_to, is_read=True))


def rearm(step: Step, definition: Definition) -> None:
    """Once no event is held any more."""
    for leaf in definition.trigger.leaves:
        if rules_of(leaf).batching:
            _arm(step, definition.name, leaf_name(leaf), step.now)


def disarm(step: Step, workflow: str, leaf: str) -> None:
    step.cancel_timer(_timer(workflow, leaf))


def _arm(step: Step, workflow: str, leaf: str, due: datetime) -> None:
    step.set_timer(_timer(workflow, leaf), due, CloseBatches(workflow, leaf, due))


def _timer(workflow: str, leaf: str) -> str:
    return f"{workflow}/batches/{derive_id(leaf)}"
