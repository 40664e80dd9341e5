"""Takes a topic's records for as long as the workflow has room, and moves the position with them.

The records of a hot key are set aside: they stay on the topic, and only their span is remembered.
The watcher reads that span again once the key has room, so other keys never wait behind it.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Container, Sequence

import msgspec
from msgspec.structs import replace

from headrace_events.installation.catalog import Definition
from headrace_events.messages.back_pressure import MOST_HOT_KEYS
from headrace_events.messages.trigger_inbox import RecordRetried
from headrace_events.messages.work import Event
from headrace_events.processor.step import Step, Table
from headrace_events.records import Delivery, Offsets
from headrace_model.errors import BadValue
from headrace_model.event_rules import Evaluator
from headrace_model.names import derive_id
from headrace_model.triggers import FOR_WAITS, Rules, rules_of
from headrace_trigger.core import intake
from headrace_trigger.core.paused_events import PAUSES
from headrace_trigger.core.user_topics import back_pressure
from headrace_trigger.core.user_topics.topic_discards import DISCARDS
from headrace_trigger.core.user_topics.topic_positions import (
    POSITIONS,
    FromWatcher,
    Mark,
    Position,
    Unread,
    with_unread,
)

# Room is checked after this many records, so they are the most by which a limit is passed.
_RECORDS_AT_ONCE = 200
_MESSAGES_PER_STEP = 400
# With MOST_HOT_KEYS, it keeps a position within one record of the bus.
_MOST_SPANS = 2000


class Decoded(msgspec.Struct, frozen=True, gc=False):
    record: Delivery
    event: Event | str  # or why it cannot be read


class TopicRead(FromWatcher, frozen=True):
    """Every record between two sets of offsets."""

    start: Offsets
    end: Offsets
    records: Sequence[Decoded]
    is_reread: bool = False


class RetryDecoded(FromWatcher, frozen=True):
    retry: str
    record: Decoded


RETRIES = Table("retry", RecordRetried)  # workflow/source's digest/time -> a replayed dead letter


def mark_of(record: Delivery) -> Mark:
    """In whole milliseconds, which is all that is left of a time once it has moved to Kafka."""
    time = int(record.appended_at * 1000 + 0.5) / 1000
    return Mark(record.offset, time, zlib.crc32(record.value or b""))


def reason_to_wait(step: Step, workflow: str, source: str) -> str | None:
    """Why a topic's records stay unread for now."""
    load = back_pressure.load_of(step, workflow)
    if source.endswith(FOR_WAITS):  # runs may be waiting for them, so runs never hold them back
        return "the planner has yet to read those before them" if load.is_planner_behind else None
    if step.get(DISCARDS, workflow):
        return "they are being discarded"
    if step.get(PAUSES, workflow):
        return "the workflow is paused"
    return "the workflow has many runs waiting" if load.is_full else None


def on_read(step: Step, definition: Definition, read: TopicRead) -> None:
    position = step.require(POSITIONS, read.row)
    if read.is_reread:
        position = _take_set_aside(step, definition, read, position)
    elif read.start == position.offsets:
        position = _take_next(step, definition, read, position)
    step.put(POSITIONS, read.row, position)


def _take_next(step: Step, definition: Definition, read: TopicRead, position: Position) -> Position:
    taken = 0
    while taken < len(read.records) and len(step.messages) < _MESSAGES_PER_STEP:
        if reason_to_wait(step, read.workflow, read.source):
            break
        records = read.records[taken : taken + _RECORDS_AT_ONCE]
        taken += len(records)
        position, records = _set_aside(step, definition, read, position, records)
        _offer(step, definition, read, records)
    last = {each.record.partition.number: each.record for each in read.records[:taken]}
    offsets = read.end if taken == len(read.records) else {n: r.offset + 1 for n, r in last.items()}
    last_read = position.last_read | {number: mark_of(record) for number, record in last.items()}
    position = position.having_read(taken, step.steady)
    return replace(position, offsets=position.offsets | offsets, last_read=last_read)


def _set_aside(
    step: Step,
    definition: Definition,
    read: TopicRead,
    position: Position,
    records: Sequence[Decoded],
) -> tuple[Position, Sequence[Decoded]]:
    """Gives the records that are left."""
    hot = back_pressure.load_of(step, read.workflow).hot_keys
    if not (hot or position.set_aside):
        return position, records
    # With two expressions, a record could hold up one of its keys by the other.
    expressions = {rules_of(it).key for it in definition.trigger.leaves if str(it) == read.source}
    current = expressions.pop() if len(expressions) == 1 else None
    if (expression := position.set_aside_by or current) is None:
        return position, records
    if expression != current:
        hot = frozenset()
    spans = {(key, number): unread for key, number, unread in position.unread()}
    keys, key_of, left = set(position.set_aside), _key_function(expression), []
    for each in records:
        key, offset = key_of(each), each.record.offset
        place = key, each.record.partition.number
        if span := spans.get(place):
            spans[place] = Unread(span.first, offset + 1, span.records + 1)
        elif key in hot and len(spans) < _MOST_SPANS and len(keys | {key}) <= MOST_HOT_KEYS:
            spans[place] = Unread(offset, offset + 1, 1)
            keys.add(key)
        else:
            left.append(each)
    return with_unread(step, read, replace(position, set_aside_by=expression), spans), left


def _take_set_aside(
    step: Step, definition: Definition, read: TopicRead, position: Position
) -> Position:
    if position.set_aside_by is None or reason_to_wait(step, read.workflow, read.source):
        return position
    hot = back_pressure.load_of(step, read.workflow).hot_keys
    spans = {
        (key, number): unread
        for key, number, unread in position.unread()
        if key not in hot and number in read.start and read.start[number] <= unread.first
    }
    key_of, reached = _key_function(position.set_aside_by), dict(read.start)
    taken: list[Decoded] = []
    counts = Counter[tuple[str, int]]()
    for each in read.records:
        number, offset = each.record.partition.number, each.record.offset
        reached[number] = offset + 1
        place = key_of(each), number
        if (span := spans.get(place)) and span.first <= offset < span.end:
            taken.append(each)
            counts[place] += 1
            if len(taken) == _RECORDS_AT_ONCE:
                break
    else:
        reached = read.end
    # These keys are hot again, or they would be read on and fill the room that others need.
    _offer(step, definition, read, taken, position.set_aside)
    rest = {
        place: Unread(max(span.first, reached[place[1]]), span.end, span.records - counts[place])
        for place, span in spans.items()
    }
    return with_unread(step, read, position, rest)


def _key_function(expression: str) -> Callable[[Decoded], str]:
    """It gives "", which no key is, for a record that has none."""
    rules = Evaluator(Rules(key=expression))

    def key_of(each: Decoded) -> str:
        try:
            return "" if isinstance(each.event, str) else rules.key_of(each.event) or ""
        except BadValue:
            return ""

    return key_of


def _offer(
    step: Step,
    definition: Definition,
    read: FromWatcher,
    records: Sequence[Decoded],
    maybe_hot: Container[str] = (),
) -> None:
    events, before = [], len(step.messages)
    for each in records:
        if isinstance(each.event, str):
            _dead_letter(step, read, each.record, each.event)
        else:
            events.append(each.event)
    intake.offer(step, definition, read.source, events)
    back_pressure.note_sent(step, read.workflow, step.messages[before:], maybe_hot)


def _dead_letter(step: Step, read: FromWatcher, record: Delivery, cause: str) -> None:
    (_, number), offset, key, value, headers, time = record
    packed = msgspec.msgpack.encode(list(headers))
    retry = RecordRetried(read.workflow, read.source, number, offset, time, key, value, packed)
    where = f"{read.source}, partition {number}, offset {offset}"
    reason = f"The workflow {read.workflow!r} could not read the record at {where}: {cause}"
    step.dead_letter("trigger", retry, reason)


def retries_prefix(workflow: str, source: str) -> str:
    return f"{workflow}/{derive_id(source)}/"


def on_retry(step: Step, retry: RecordRetried) -> None:
    """The watcher decodes it, as that may take a schema registry."""
    name = f"{step.now.timestamp():.6f}/{retry.partition}/{retry.offset}"
    step.put(RETRIES, retries_prefix(retry.workflow, retry.source) + name, retry)


def on_retry_decoded(step: Step, definition: Definition, decoded: RetryDecoded) -> None:
    if step.get(RETRIES, decoded.retry):
        step.delete(RETRIES, decoded.retry)
        _offer(step, definition, decoded, [decoded.record])


def give_up_retries(step: Step, workflow: str, source: str) -> None:
    for key, retry in step.scan(RETRIES, retries_prefix(workflow, source)):
        step.delete(RETRIES, key)
        step.dead_letter("trigger", retry, f"The workflow {workflow!r} has no trigger {source}.")
