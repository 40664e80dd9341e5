"""A real Kafka cluster for tests, started the way users start one."""

import os
import random
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import groupby, product, zip_longest
from typing import NamedTuple

import psutil
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, NewTopic

from tests.support.paths import CHECKOUT

START = CHECKOUT / "deploy" / "kafka" / "start"


def free_ports(count):
    """The first of `count` free ports in a row, below the range that clients draw theirs from."""
    while True:
        first = random.randrange(20000, 30000)
        try:
            with ExitStack() as held:
                for port in range(first, first + count):
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return first


@contextmanager
def consumer_of(broker, *topics, settings=()):
    """From the start, through a client that shares no code with Headrace."""
    options = {"group.id": "unused", "enable.auto.commit": False, "log_level": 0}
    options |= dict(settings)
    with closing(Consumer({"bootstrap.servers": broker.servers} | options)) as consumer:
        layout = consumer.list_topics(timeout=60).topics
        consumer.assign([TopicPartition(t, n, 0) for t in topics for n in layout[t].partitions])
        yield consumer


def dump_namespace(broker, namespace):
    """Its topics, committed records and groups' positions, as JSON data. Bytes become Latin-1."""
    admin, prefix = AdminClient({"bootstrap.servers": broker.servers}), f"{namespace}."
    topics, groups = {}, {}
    for name in admin.list_topics(timeout=60).topics:
        if name.startswith(prefix):
            (described,) = admin.describe_configs([ConfigResource("topic", name)]).values()
            settings = {
                key: entry.value
                for key, entry in described.result().items()
                if entry.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value
            }
            partitions = _dump_partitions(broker, name)
            topics[name.removeprefix(prefix)] = {"settings": settings, "partitions": partitions}
    for group in (each.group_id for each in admin.list_consumer_groups().result().valid):
        if group.startswith(prefix):
            found = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
            groups[group.removeprefix(prefix)] = [
                (each.topic.removeprefix(prefix), each.partition, each.offset)
                for each in found[group].result().topic_partitions
            ]
    return {"topics": topics, "groups": groups}


def _dump_partitions(broker, topic):
    settings = {"enable.partition.eof": True, "auto.offset.reset": "earliest"}
    with consumer_of(broker, topic, settings=settings) as consumer:
        bounds = [consumer.get_watermark_offsets(each) for each in consumer.assignment()]
        partitions = [{"start": start, "end": end, "records": []} for start, end in bounds]
        unfinished = set(range(len(partitions)))
        while unfinished:
            record = consumer.poll()
            if record.error():
                assert record.error().code() == KafkaError._PARTITION_EOF, record.error()
                unfinished.discard(record.partition())
                continue
            partitions[record.partition()]["records"].append(
                {
                    "offset": record.offset(),
                    "timestamp": record.timestamp()[1],
                    "key": _text(record.key()),
                    "value": _text(record.value()),
                    "headers": [(name, _text(value)) for name, value in record.headers() or ()],
                }
            )
    return partitions


def load_namespace(broker, namespace, dump):
    """Puts each record at its old offset, as services and caches have stored offsets."""
    options = {"bootstrap.servers": broker.servers, "log_level": 0}
    admin = AdminClient(options)
    topics = {f"{namespace}.{name}": topic for name, topic in dump["topics"].items()}
    new = [NewTopic(n, len(t["partitions"]), config=t["settings"]) for n, t in topics.items()]
    _await_all(admin.create_topics(new))
    partitions = {
        (name, number): partition
        for name, topic in topics.items()
        for number, partition in enumerate(topic["partitions"])
    }
    options |= {"linger.ms": 0, "retry.backoff.ms": 2, "enable.idempotence": True}
    # A new partition may refuse a producer's first request and take its second, out of order.
    options["max.in.flight"] = 1
    plain = Producer(options)
    transactional = Producer(options | {"transactional.id": f"{namespace}-loader"})
    transactional.init_transactions()
    for producer, name in product((plain, transactional), topics):
        while not producer.list_topics(name).topics[name].partitions:  # or it looks a second later
            time.sleep(0.01)
    with consumer_of(broker) as consumer:
        for batches in zip_longest(*(_batches(*each) for each in partitions.items())):
            _load_batches(list(filter(None, batches)), plain, transactional, consumer)

    starts = [
        TopicPartition(*at, each["start"]) for at, each in partitions.items() if each["start"]
    ]
    if starts:
        _await_all(admin.delete_records(starts))
    for group, positions in dump["groups"].items():
        offsets = [TopicPartition(f"{namespace}.{topic}", *rest) for topic, *rest in positions]
        if offsets:
            request = ConsumerGroupTopicPartitions(f"{namespace}.{group}", offsets)
            _await_all(admin.alter_consumer_group_offsets([request]))


class _Batch(NamedTuple):
    place: tuple[str, int]
    records: list[dict]
    gap: range  # the offsets after them that no reader sees


def _batches(place, partition):
    trimmed = {offset: _filler(offset) for offset in range(partition["start"])}
    records = trimmed | {record["offset"]: record for record in partition["records"]}
    batch = []
    for is_visible, group in groupby(range(partition["end"]), records.__contains__):
        offsets = list(group)
        if is_visible:
            batch = [records[offset] for offset in offsets]
        else:
            yield _Batch(place, batch, range(offsets[0], offsets[-1] + 1))
            batch = []
    yield _Batch(place, batch, range(0))


def _filler(offset):
    return {"offset": offset, "timestamp": 0, "key": "", "value": "", "headers": []}


def _load_batches(batches, plain, transactional, consumer):
    """A gap of one offset is made by a commit's marker, and a longer one by an abort."""
    _produce(plain, [(each.place, each.records) for each in batches if len(each.gap) != 1])
    committed = [(each.place, each.records) for each in batches if len(each.gap) == 1]
    aborted = [(each.place, map(_filler, each.gap[:-1])) for each in batches if len(each.gap) > 1]
    for content, end in (
        (committed, transactional.commit_transaction),
        (aborted, transactional.abort_transaction),
    ):
        if content:
            transactional.begin_transaction()
            _produce(transactional, content)
            end()
    for each in batches:  # markers are written after those calls return
        while each.gap:
            if consumer.get_watermark_offsets(TopicPartition(*each.place))[1] >= each.gap.stop:
                break


def _produce(producer, batches):
    wanted, reached = {}, {}

    def note(error, record):
        reached.setdefault((record.topic(), record.partition()), []).append(
            error or record.offset()
        )

    for (topic, number), records in batches:
        for record in records:
            wanted.setdefault((topic, number), []).append(record["offset"])
            producer.produce(
                topic,
                _bytes(record["value"]),
                _bytes(record["key"]),
                partition=number,
                timestamp=record["timestamp"],
                headers=[(name, _bytes(value)) for name, value in record["headers"]],
                on_delivery=note,
            )
    producer.flush()
    assert reached == wanted, {at: it for at, it in reached.items() if it != wanted[at]}


def _await_all(futures):
    for future in futures.values():
        future.result()


def _text(data):
    return None if data is None else data.decode("latin-1")


def _bytes(text):
    return None if text is None else text.encode("latin-1")


def _has_a_running_thread(process):
    for thread in process.threads():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(thread.id).status() != psutil.STATUS_STOPPED:
                return True
    return False


class Broker:
    # A broker that lives for minutes would spend them compiling, on the cores the tests need.
    java_options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xss512k"
    plugins = None

    def __init__(self, folder, brokers=1, properties=()):
        """`properties` override the broker's own. They may be a function of the first port."""
        self.folder = folder
        self.brokers = brokers
        self.port = free_ports(2 * brokers)
        self.properties = dict(properties(self.port) if callable(properties) else properties)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = ["--port", self.port, "--brokers", self.brokers, "--dir", self.folder]
        options += [f"--set={key}={value}" for key, value in self.properties.items()]
        options += ["--plugins", self.plugins] if self.plugins else []
        self.process = subprocess.Popen(
            [START, *map(str, options)],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"JAVA_TOOL_OPTIONS": self.java_options},
        )
        line = self.process.stdout.readline()
        assert line.startswith("ready"), "Kafka did not start"
        self.address = line.split()[1]
        self.servers = self.address.removeprefix("kafka://")

    def stop(self):
        self.process.terminate()
        self.process.stdout.close()
        return self.process.wait()

    def nodes(self):
        return psutil.Process(self.process.pid).children()

    @contextmanager
    def frozen(self):
        """Connections stay open and nothing answers, as in a network partition."""
        nodes = self.nodes()
        for node in nodes:
            node.suspend()
        try:
            # The signal only asks. Until each thread has stopped, one may still answer.
            while any(map(_has_a_running_thread, nodes)):
                os.sched_yield()
            yield
        finally:
            for node in nodes:
                node.resume()
