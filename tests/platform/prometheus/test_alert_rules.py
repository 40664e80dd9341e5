"""The shipped alert rules, judged by promtool and held to what services export."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.damage import Topics
from tests.support.kafka import free_ports
from tests.support.paths import CHECKOUT
from tests.support.probes import Probed, eventually
from tests.support.servers import skip_for_lack_of

pytestmark = pytest.mark.long

FILE = CHECKOUT / "deploy" / "prometheus" / "alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")
RULES = yaml.safe_load(FILE.read_text())["groups"][0]["rules"]
OF_THE_TARGET = {"job", "instance"}  # Prometheus adds these


def program(name):
    return shutil.which(name) or skip_for_lack_of(f"`make chaos-platform` installs {name}")


def promtool(*arguments):
    return subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("arguments", [("check", "rules", FILE), ("test", "rules", CASES)])
def test_promtool_passes_them(arguments):
    done = promtool(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_rule_has_a_case_that_fires_and_one_that_does_not_and_is_in_the_manual():
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for t in tests for c in t["alert_rule_test"]}
    assert cases == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}
    manual = (CHECKOUT / "docs/reference/operations/monitoring.md").read_text()
    assert set(re.findall(r"`(Headrace\w+)`", manual)) == {rule["alert"] for rule in RULES}


def test_services_export_every_metric_and_label_that_a_rule_names(site):
    site.define("""
        @workflow(on=Topic("orders"), max_concurrent_runs=1, overlap="queue")
        def flow():
            sleep("1h")
    """)
    up = Probed(site, "up", site.project)
    for _ in range(2):
        site.client.start("flow")
    eventually(lambda: up.samples("backlog_runs") and up.samples("topic_lag_records"))
    families = text_string_to_metric_families(up.get("/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    for rule in RULES:
        expression = rule["expr"]
        lists = re.findall(r"\b(?:by|on) \((.+?)\)", expression)
        labels = {label for each in lists for label in each.split(", ")}
        labels |= set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]))
        selectors = re.findall(r"\b([a-z]+_\w+)(\{.*?\})?", expression)
        assert selectors
        for name, matchers in selectors:
            values = dict(re.findall(r'(\w+)="(.*?)"', matchers))
            assert any(
                each.name == name
                and values.items() <= each.labels.items()
                and labels - OF_THE_TARGET <= each.labels.keys()
                for each in samples
            ), f"{rule['alert']}: {name}{matchers}"


def test_prometheus_fires_on_a_real_dead_letter_and_stopped_partition(kafka_site, kafka, tmp_path):
    site, topics = kafka_site, Topics(kafka, kafka_site.namespace)
    site.env["HEADRACE_PARTITIONS"] = "1"
    site.define("""
        @workflow(on=Asset("orders"))
        def flow():
            empty()
    """)
    site.cli("deploy", site.project)
    trigger = Probed(site, "serve", "trigger")
    scrape = {"job_name": "h", "static_configs": [{"targets": [f"127.0.0.1:{trigger.port}"]}]}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(FILE)],
        "scrape_configs": [scrape],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)}"

    def firing():
        done = promtool("query", "instant", "-o", "json", f"http://{address}", "ALERTS")
        alerts = [each["metric"] for each in json.loads(done.stdout or "[]")]
        return {each["alertname"] for each in alerts if each["alertstate"] == "firing"}

    command = [program("prometheus"), f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            topics.produce("asset-updates", "not an update", "nor this")
            assert eventually(firing) == {"HeadraceDeadLetters"}
            trigger.process.send_signal(signal.SIGSTOP)
            topics.refill("asset-updates", "a", "b", "c")
            trigger.process.send_signal(signal.SIGCONT)
            eventually(lambda: "HeadracePartitionStopped" in firing())
            eventually(lambda: trigger.samples("alerts_total")["partition_stopped",] == 1)
        finally:
            prometheus.terminate()
