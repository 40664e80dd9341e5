"""Which buses a test runs on."""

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


async def fetch_until(topic, start, ends):
    """The records of a user's topic between these offsets."""
    records = []
    while any(start[number] < end for number, end in ends.items()):
        fetched, start = await topic.fetch(start, 1)
        records += fetched
    return records
