from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from headrace_events.codec import batches, encoding
from headrace_events.messages.attempts import (
    Attempt,
    AttemptEnded,
    AttemptStarted,
    Outcome,
    Result,
    ValuesWanted,
)
from headrace_events.records import Delivery, Partition
from headrace_model.errors import BadValue, NewerFormat
from headrace_testing.driver import encode

NOW = datetime(2026, 1, 1, tzinfo=UTC)
EVENTS = Partition("task-events", 0)


def attempt(workflow="w"):
    return Attempt(workflow, "run", "node", (1,), 1)


def ended(workflow="w", error=None, time=NOW):
    return AttemptEnded(attempt(workflow), time, Result(Outcome.FAILED, error=error))


def read(value, partition=EVENTS):
    return encoding.decode_all(Delivery(partition, 0, None, value, ()))


def carried(messages):
    return [read(each.value) for each in batches.gather(map(encode, messages))]


def test_only_consecutive_messages_of_one_kind_and_key_share_a_record():
    started = AttemptStarted(attempt(), NOW, "runner")
    lone = ValuesWanted(attempt(), "runner", "request", "task")
    records = [[started] * 2, [ended()] * 2, [lone], [ended()], [ended("other")], [ended()]]
    assert carried(message for each in records for message in each) == records


def test_a_record_for_another_partition_does_not_end_a_batch():
    other = encode(ended())._replace(partition=EVENTS._replace(number=1))
    records = batches.gather([encode(ended()), other, encode(ended()), other])
    assert [(each.partition.number, len(read(each.value))) for each in records] == [(0, 2), (1, 2)]


def test_a_batch_is_bounded_in_members_and_in_bytes():
    assert list(map(len, carried([ended()] * 401))) == [200, 200, 1]
    sizes = [100_000, 100_000, 100_000, 300_000, 1]
    assert list(map(len, carried(ended(error="x" * size) for size in sizes))) == [2, 1, 1, 1]


def test_a_time_arrives_in_utc_as_it_does_in_avro():
    local = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
    ((arrived,),) = carried([ended(time=local)])
    assert arrived.time.isoformat() == "2026-10-25T01:30:00+00:00"


def test_a_lone_avro_record_is_still_read():
    assert read(encoding.to_avro(ended())) == [ended()]


def test_a_batch_that_is_not_ours_says_why():
    (batch,) = batches.gather([encode(ended())])
    fingerprint = encoding.to_avro(ended())[2:10]
    with pytest.raises(NewerFormat, match="a newer Headrace wrote it"):
        read(batch.value.replace(fingerprint, b"\0" * 8))
    with pytest.raises(BadValue, match="does not belong on task-ready"):
        read(batch.value, Partition("task-ready", 0))
    with pytest.raises(BadValue, match="not a valid Batch"):
        read(batch.value[:-5])
    with pytest.raises(BadValue, match="is a batch, where one message was expected"):
        read(batch.value, Partition("asset-updates", 0))
