"""The commands and environments of compose.yaml, the broker's included, as plain processes."""

from contextlib import ExitStack

import pytest
import yaml

from tests.integration.deploy.containers import DEPLOY, Container
from tests.support.kafka import Broker, free_ports
from tests.support.site import Site, ready


def broker_properties(environment, port, inner_port):
    """As Apache's image derives them."""
    swaps = {
        "0.0.0.0:": "127.0.0.1:",
        "kafka:": "127.0.0.1:",
        ":19092": f":{inner_port}",
        ":9092": f":{port}",
        ":9093": f":{port + 1}",
    }
    properties = {}
    for name, value in environment.items():
        for theirs, ours in swaps.items():
            value = value.replace(theirs, ours)
        properties[name.removeprefix("KAFKA_").lower().replace("_", ".")] = value
    del properties["log.dirs"]
    return properties


@pytest.mark.long
def test_a_workflow_deployed_from_the_host_runs(needs_kafka, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")  # the broker starts sooner
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    settings, inner_port = services.pop("kafka")["environment"], free_ports(1)
    broker = Broker(
        tmp_path / "kafka", properties=lambda port: broker_properties(settings, port, inner_port)
    )
    containers = {
        name: Container(
            tmp_path / name,
            service["command"],
            service["environment"],
            volumes=[each.partition(":")[0] for each in service["volumes"] + service["tmpfs"]],
            addresses={"kafka:19092": f"127.0.0.1:{inner_port}"},
        )
        for name, service in services.items()
    }

    def is_healthy(name):
        _, *command = services[name]["healthcheck"]["test"]
        return containers[name].execute(command).wait() == 0

    assert not is_healthy("planner")
    with broker, ExitStack() as stack, Site(tmp_path, broker.address, "headrace") as site:
        for container in containers.values():
            stack.enter_context(container.running())
        for name, container in containers.items():
            ready(container.process)
            assert is_healthy(name)

        site.define("@workflow\ndef hello():\n    shell('echo hi', name='greet')\n")
        site.client.deploy(site.project)
        assert site.client.start("hello", wait=True).tasks["greet"].result == "hi"

        for container in containers.values():
            container.process.terminate()
        assert [container.process.wait() for container in containers.values()] == [0] * 6
