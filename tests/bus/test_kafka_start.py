import subprocess

import psutil

from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from headrace_events.topics import Keeps, Topic
from tests.bus.test_conformance import values_in
from tests.support.kafka import START, Broker

KEPT = Partition("kept", 0)


async def test_three_brokers_serve_with_one_dead_and_all_stop_on_sigterm(needs_kafka, tmp_path):
    with Broker(tmp_path, brokers=3) as cluster:
        nodes = cluster.nodes()
        listening = [each for node in nodes for each in node.net_connections() if not each.raddr]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} == {"127.0.0.1"}
        async with open_bus(cluster.address, "test", create=True) as bus:
            await bus.create([Topic("kept", Keeps.ALL)], 1)
            await bus.publish([Record(KEPT, None, b"replicated")])
        nodes[0].terminate()
        psutil.wait_procs(nodes[:1])
        async with open_bus(cluster.address, "test", create=False) as bus:
            assert await values_in(bus, KEPT) == [b"replicated"]
        assert cluster.stop() == 0
    assert not any(node.is_running() for node in nodes)


def test_a_port_in_use_is_refused_by_number(kafka):
    refused = subprocess.run([START, "--port", str(kafka.port)], capture_output=True, text=True)
    assert refused.returncode == 1
    assert f"127.0.0.1:{kafka.port}" in refused.stderr
