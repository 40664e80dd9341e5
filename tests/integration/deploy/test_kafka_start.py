import subprocess

import psutil
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from headrace_events.bus import open_bus
from headrace_events.records import Partition, Record
from headrace_events.topics import Retention, Topic
from tests.events.bus.kafka.secured_broker import results
from tests.support.buses import values_in
from tests.support.kafka import START, Broker

KEPT = Partition("kept", 0)
UNCLEAN = "unclean.leader.election.enable"


@pytest.mark.long
async def test_three_brokers_serve_with_one_dead_and_all_stop_on_sigterm(
    needs_kafka, tmp_path, caplog
):
    with Broker(tmp_path, brokers=3, properties={UNCLEAN: "true"}) as cluster:
        nodes = sorted(cluster.nodes(), key=lambda node: node.cmdline()[-1])
        listening = [each for node in nodes for each in node.net_connections() if not each.raddr]
        assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} == {"127.0.0.1"}
        async with open_bus(cluster.address, "test", create=True) as bus:
            await bus.create([Topic("kept", Retention.ALL)], 1)
            await bus.publish([Record(KEPT, None, b"replicated")])
        nodes[0].terminate()
        psutil.wait_procs(nodes[:1])
        async with open_bus(cluster.address, "test", create=False) as bus:
            assert await values_in(bus, KEPT) == [b"replicated"]

        # Once the dead broker has left the metadata, new topics must still count on it.
        admin = AdminClient({"bootstrap.servers": cluster.servers, "log_level": 0})
        while len(admin.list_topics().brokers) == 3:
            pass
        async with open_bus(f"kafka://127.0.0.1:{cluster.port + 1}", "late", create=True) as bus:
            await bus.create([Topic("kept", Retention.ALL)], 1)
            await bus.publish([Record(KEPT, None, b"on two of three")])
            (partition,) = admin.list_topics().topics["late.kept"].partitions.values()
            assert (len(partition.replicas), len(partition.isrs)) == (3, 2)
            (settings,) = results(admin.describe_configs([ConfigResource("topic", "late.kept")]))
            assert [settings[key].value for key in ("min.insync.replicas", UNCLEAN)] == [
                "2",
                "false",
            ]

            # As the first release made them: the broker's default is warned of, and not refused.
            results(admin.create_topics([NewTopic("late.old", 1, config={"retention.ms": "-1"})]))
            while not await bus.layout([Topic("old", Retention.ALL)]):
                pass
            await bus.create([Topic("old", Retention.ALL)], 1)
            assert f"late.old has {UNCLEAN}=true" in caplog.text
        del admin
        assert cluster.stop() == 0
    assert not any(node.is_running() for node in nodes)


def test_a_port_in_use_is_refused_by_number(kafka):
    refused = subprocess.run([START, "--port", str(kafka.port)], capture_output=True, text=True)
    assert refused.returncode == 1
    assert f"127.0.0.1:{kafka.port}" in refused.stderr
