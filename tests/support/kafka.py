"""A real Kafka cluster for tests, started the way users start one."""

import os
import random
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import Consumer, TopicPartition

START = Path(__file__).parents[2] / "deploy" / "kafka" / "start"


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
def consumer_of(broker, *topics):
    """From the start, through a client that shares no code with Headrace."""
    options = {"group.id": "unused", "enable.auto.commit": False, "log_level": 0}
    with closing(Consumer({"bootstrap.servers": broker.servers} | options)) as consumer:
        layout = consumer.list_topics(timeout=60).topics
        consumer.assign([TopicPartition(t, n, 0) for t in topics for n in layout[t].partitions])
        yield consumer


def _has_a_running_thread(process):
    for thread in process.threads():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(thread.id).status() != psutil.STATUS_STOPPED:
                return True
    return False


class Broker:
    # A broker that lives for minutes would spend them compiling, on the cores the tests need.
    java_options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xss512k"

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
