"""Which buses a test runs on."""

import sqlite3

import pytest

from headrace_events.records import Partition
from headrace_events.topics import Retention, Topic

long_on_kafka = pytest.mark.parametrize(
    "bus_address", ["embedded", pytest.param("kafka", marks=pytest.mark.long)], indirect=True
)
STATE_TOPIC = Topic("state", Retention.LATEST_PER_KEY)
TOPICS = [Topic("a", Retention.UNTIL_CONSUMED), Topic("b", Retention.ALL, False), STATE_TOPIC]
A, A1, B, STATE = Partition("a", 0), Partition("a", 1), Partition("b", 0), Partition("state", 0)


async def values_in(bus, partition, start=0):
    ends = await bus.ends([partition])
    async with bus.read({partition: start}) as reader:
        return [each.value async for batch in reader.until(ends) for each in batch]


def refuse_next_commit(bus):
    """Have SQLite itself fail the embedded bus's next COMMIT."""
    verdicts = [sqlite3.SQLITE_DENY]

    def judge(action, detail, *_):
        is_commit = (action, detail) == (sqlite3.SQLITE_TRANSACTION, "COMMIT")
        return verdicts.pop() if is_commit and verdicts else sqlite3.SQLITE_OK

    bus._database._writer.raw.set_authorizer(judge)


async def fetch_until(topic, start, ends):
    """The records of a user's topic between these offsets."""
    records = []
    while any(start[number] < end for number, end in ends.items()):
        fetched, start = await topic.fetch(start, 1)
        records += fetched
    return records
