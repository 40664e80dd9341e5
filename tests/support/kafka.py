"""A real Kafka cluster for tests, started the way users start one."""

import random
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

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


class Broker:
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
            [START, *map(str, options)], stdout=subprocess.PIPE, text=True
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
            yield
        finally:
            for node in nodes:
                node.resume()
