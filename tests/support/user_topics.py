"""Users' own topics."""

import asyncio
import time
from contextlib import suppress

from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from headrace_events.bus import open_bus


def fill(site, name, records):
    """Write many keys and values to a topic on the site's bus."""

    async def write():
        async with (
            open_bus(site.bus, site.namespace, create=False) as bus,
            bus.user_topic(name) as topic,
        ):
            for first in range(0, len(records), 20_000):
                await topic.produce(records[first : first + 20_000])

    asyncio.run(write())


class KafkaTopic:
    """On a real broker, through a client that shares no code with Headrace."""

    def __init__(self, broker, name, **options):
        self.name = name
        self._options = {"bootstrap.servers": broker.servers, "log_level": 0} | options
        self._admin = AdminClient(self._options)

    def create(self, partitions=1):
        self._admin.create_topics([NewTopic(self.name, partitions)])[self.name].result()
        return self._await_partitions(partitions)

    def grow(self, partitions):
        self._admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self._await_partitions(partitions)

    def delete(self):
        self._admin.delete_topics([self.name])[self.name].result()
        self._await_partitions(0)

    def partitions(self):
        topic = self._admin.list_topics(timeout=60).topics.get(self.name)
        return len(topic.partitions) if topic else 0

    def _await_partitions(self, count):
        while self.partitions() != count:
            time.sleep(0.01)
        return self

    def expire(self, before, partition=0):
        """As retention does."""
        cut = TopicPartition(self.name, partition, before)
        for each in self._admin.delete_records([cut]).values():
            each.result()

    def producer(self, **options):
        return Producer(
            self._options | {"enable.idempotence": True, "retry.backoff.ms": 5} | options
        )

    def send(self, *values, producer=None, **fields):
        producer = self.producer() if producer is None else producer
        for value in values:
            producer.produce(self.name, value, **fields)
        assert producer.flush(60) == 0

    def offsets_of(self, group):
        with suppress(KafkaException):  # its coordinator is not there yet
            asked = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
            return {each.partition: each.offset for each in asked[group].result().topic_partitions}
        return {}
