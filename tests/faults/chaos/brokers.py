"""Three real brokers, each of which can be killed, stopped and brought back."""

import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.kafka import Broker, consumer_of


class Brokers(Broker):
    def __init__(self, folder, properties=(), count=3):
        super().__init__(folder, brokers=count, properties=properties)

    def start(self):
        super().start()
        self._nodes = self.nodes()
        self._commands = [(node.cmdline(), node.environ()) for node in self._nodes]
        self.admin = AdminClient({"bootstrap.servers": self.servers, "log_level": 0})

    def stop(self):
        self._kill(range(self.brokers))
        super().stop()

    def _kill(self, numbers):
        for number in numbers:
            with suppress(psutil.NoSuchProcess):
                self._nodes[number].kill()

    @contextmanager
    def killed(self, *numbers):
        self._kill(numbers)
        yield
        for number in numbers:
            command, env = self._commands[number]
            with (self.folder / f"revived-{number}.log").open("a") as log:
                self._nodes[number] = psutil.Popen(
                    command, env=env, stdout=log, stderr=subprocess.STDOUT
                )

    @contextmanager
    def stopped(self, *numbers):
        for number in numbers:
            self._nodes[number].suspend()
        yield
        for number in numbers:
            self._nodes[number].resume()

    def wait_until_whole(self):
        """Faults take turns, as three replicas promise to survive the loss of only one."""
        while True:
            with suppress(KafkaException):
                topics = self.admin.list_topics(timeout=3).topics.values()
                partitions = [each for topic in topics for each in topic.partitions.values()]
                if partitions and all(len(each.isrs) == self.brokers for each in partitions):
                    return
            time.sleep(0.5)

    def compact_eagerly(self, topics):
        eager = {"segment.ms": "2000", "min.cleanable.dirty.ratio": "0.01"}
        entries = [
            ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
            for key, value in eager.items()
        ]
        changes = [ConfigResource("topic", each, incremental_configs=entries) for each in topics]
        for change in self.admin.incremental_alter_configs(changes).values():
            change.result()

    def has_compacted(self, topic):
        """Every commit writes its position again, so the first of those leaves a gap."""
        with consumer_of(self, topic) as consumer:
            records = (each for each in iter(lambda: consumer.poll(60), None) if not each.error())
            of_the_first = enumerate(each for each in records if each.partition() == 0)
            return next(it.offset() > n for n, it in of_the_first if it.key() == b"positions")
