"""What goes wrong with topics, done from outside Headrace."""

import asyncio
import sqlite3
import struct
import time
from contextlib import closing

from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, NewPartitions, NewTopic

# A reader that is frozen for less can miss a new topic, as recovery.md says.
SHORTEST_NOTICED_FREEZE = 0.6


class Topics:
    """Those of one namespace, by their short names."""

    def __init__(self, broker, namespace):
        self._options = {"bootstrap.servers": broker.servers, "log_level": 0}
        self._admin = AdminClient(self._options)
        self._prefix = f"{namespace}."

    def produce(self, topic, *values, partition=0):
        producer = Producer(self._options)
        for value in values:
            producer.produce(self._prefix + topic, value, partition=partition)
            assert producer.flush(60) == 0  # one batch for each, so that a cut can part them

    def produce_with_bad_header(self, topic, before, bad, after):
        """In one compressed batch. No client lets a header's name be anything but text."""

        class Name(str):
            def encode(self, *_):
                return b"\xff\xfe"

        async def send():
            async with AIOKafkaProducer(bootstrap_servers=self._options["bootstrap.servers"]) as to:
                batch = to.create_batch()
                batch._builder = _DefaultRecordBatchBuilderPy(2, 1, False, -1, -1, -1, 2**16)
                for value, headers in ((before, []), (bad, [(Name("ab"), b"x")]), (after, [])):
                    batch.append(timestamp=None, key=None, value=value.encode(), headers=headers)
                await (await to.send_batch(batch, self._prefix + topic, partition=0))

        asyncio.run(send())

    def count(self, topic):
        found = self._admin.list_topics(timeout=60).topics.get(self._prefix + topic)
        return len(found.partitions) if found else 0

    def grow(self, topic, count):
        _finish(self._admin.create_partitions([NewPartitions(self._prefix + topic, count)]))
        self._await_count(topic, count)

    def delete(self, topic):
        _finish(self._admin.delete_topics([self._prefix + topic]))
        self._await_count(topic, 0)

    def replace(self, topic):
        """Delete it, and make it again with the same settings."""
        name, count = self._prefix + topic, self.count(topic)
        (described,) = _finish(self._admin.describe_configs([ConfigResource("topic", name)]))
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
        settings = {key: entry.value for key, entry in described.items() if entry.source == own}
        self.delete(topic)
        while True:
            try:
                _finish(self._admin.create_topics([NewTopic(name, count, config=settings)]))
                return self._await_count(topic, count)
            except KafkaException as error:
                if "already exists" not in str(error):
                    raise

    def refill(self, topic, *values):
        """Replace it and write these, behind the back of a reader that is frozen."""
        noticed_at = time.monotonic() + SHORTEST_NOTICED_FREEZE
        self.replace(topic)
        self.produce(topic, *values)
        time.sleep(max(0, noticed_at - time.monotonic()))

    def _await_count(self, topic, count):
        while self.count(topic) != count:
            pass


def _finish(futures):
    return [each.result() for each in futures.values()]


def cut_last_batches(broker, topic, count):
    """As a power cut does to the first partition on a broker, which must be stopped."""
    data = broker.folder / "node-1" / "data"
    *_, segment = sorted((data / f"{topic}-0").glob("*.log"))
    content, starts = segment.read_bytes(), [0]
    while starts[-1] < len(content):
        starts.append(starts[-1] + 12 + struct.unpack_from(">i", content, starts[-1] + 8)[0])
    segment.write_bytes(content[: starts[-1 - count]])
    (data / ".kafka_cleanshutdown").unlink(missing_ok=True)
    (data / "recovery-point-offset-checkpoint").unlink(missing_ok=True)


def cut_embedded(folder, topic, length):
    """Leaves only the first offsets of a topic with one partition."""
    with closing(sqlite3.connect(f"{folder}/bus.sqlite")) as file, file:
        (id,) = file.execute(
            "SELECT id FROM partitions WHERE topic LIKE ?", (f"%.{topic}",)
        ).fetchone()
        file.execute("DELETE FROM records WHERE partition = ? AND offset >= ?", (id, length))
        file.execute("UPDATE partitions SET next_offset = ? WHERE id = ?", (length, id))
