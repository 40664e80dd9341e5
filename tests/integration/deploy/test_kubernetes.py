"""The commands, environments and probes of the manifests, with this test in KEDA's place."""

import json
import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from tests.integration.deploy.containers import DEPLOY, Container
from tests.integration.deploy.manifests import build, container_of, settings_of, with_every_queue
from tests.support.probes import eventually
from tests.support.site import Site, ready

FLOW = """
@task
def long_task():
    gate("long")
    return len(context().secret("db"))

@workflow
def nightly():
    long_task()
"""


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    return build(with_every_queue(tmp_path_factory.mktemp("manifests")))


def test_the_scaler_finds_the_dispatcher_and_counts_in_whole_runners(manifests):
    for job in manifests["ScaledJob"].values():
        scaler = job["spec"]["triggers"][0]["metadata"]
        runner = container_of(job["spec"]["jobTargetRef"]["template"])
        settings = settings_of(runner, manifests)
        assert scaler["targetValue"] == settings["HEADRACE_SLOTS"]
        assert "--exit-when-idle" in runner["args"]

        url = urlsplit(scaler["url"])
        assert url.path == f"/queues/{settings['HEADRACE_QUEUES']}"
        name, namespace, _ = url.hostname.split(".")
        service = manifests["Service"][name]
        assert service["metadata"]["namespace"] == namespace
        assert url.port == service["spec"]["ports"][0]["port"]
        pod = manifests["StatefulSet"]["dispatcher"]["spec"]["template"]
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


def test_the_documented_queue_differs_only_in_what_its_file_says(manifests):
    example = (DEPLOY / "kubernetes/queues/training/kustomization.yaml").read_text()
    assert example in (DEPLOY.parent / "docs/reference/platform/deployment.md").read_text()
    pods = [
        manifests["ScaledJob"][f"runner-{queue}"]["spec"]["jobTargetRef"]["template"]
        for queue in ("default", "training")
    ]
    usual, training = map(container_of, pods)
    assert {key for key in usual if usual[key] != training[key]} == {
        "image",
        "resources",
        "envFrom",
    }
    assert training["image"] == "registry.example.com/training:7"
    assert training["resources"]["limits"]["nvidia.com/gpu"] == 1
    own = {"HEADRACE_QUEUES": "training", "HEADRACE_SLOTS": "1"}
    assert settings_of(training, manifests) == settings_of(usual, manifests) | own


def test_runners_share_no_secret_with_the_services(manifests):
    def secrets(kind):
        text = json.dumps(manifests[kind])
        return set(re.findall(r'"secretName": "(.+?)"|"secretKeyRef": {.*?"name": "(.+?)"', text))

    of_runners, of_services = ({*map("".join, secrets(it))} for it in ("ScaledJob", "StatefulSet"))
    assert of_runners == {"runner-kafka", "task-secrets"}
    assert of_services == {"kafka", "service-secrets", "webhook-secrets"}


def test_work_waits_for_a_runner_which_drains_when_evicted(manifests, kafka, tmp_path):
    def start(name, template):
        spec = container_of(template)
        # As the manual says to, for a broker with no sign-in.
        settings = {k: v for k, v in settings_of(spec, manifests).items() if "_KAFKA_" not in k}
        volumes = [mount["mountPath"] for mount in spec["volumeMounts"]]
        addresses = {urlsplit(settings["HEADRACE_BUS"]).netloc: kafka.servers}
        pod = Container(tmp_path / name, spec["args"], settings, volumes, addresses)
        Path(pod.swapped(settings["HEADRACE_SECRETS_DIR"]), "db").write_text("hunter2")
        return stack.enter_context(pod.running()), spec

    def get(pod, port, path):
        with urlopen(pod.swapped(f"http://127.0.0.1:{port}{path}")) as answer:
            return answer.read()

    def passes_its_probes(pod, spec):
        ready(pod.process)
        ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
        for probe in (spec[name]["httpGet"] for name in spec if name.endswith("Probe")):
            assert get(pod, ports[probe["port"]], probe["path"]) == b"ok\n"

    job = manifests["ScaledJob"]["runner-default"]["spec"]
    scaler = job["triggers"][0]["metadata"]

    def demand():
        url = urlsplit(scaler["url"])
        return json.loads(get(pods["dispatcher"][0], url.port, url.path))[scaler["valueLocation"]]

    with ExitStack() as stack, Site(tmp_path, kafka.address, "headrace") as site:
        services = manifests["StatefulSet"].items()
        pods = {name: start(name, each["spec"]["template"]) for name, each in services}
        for pod, spec in pods.values():
            passes_its_probes(pod, spec)
        site.define(FLOW)
        gate = site.gate("long")
        site.client.deploy(site.project)
        assert demand() == 0

        run = site.client.start("nightly")
        eventually(lambda: demand() == 1)
        runner, spec = start("runner", job["jobTargetRef"]["template"])
        passes_its_probes(runner, spec)
        gate.wait_for_task()
        assert demand() == 1

        runner.process.terminate()
        eventually(lambda: "draining" in runner.process.log.read_text())
        gate.open()
        task = site.client.wait(run).tasks["long_task"]
        assert (task.state, task.attempts, task.result) == ("success", 1, len("hunter2"))
        assert runner.process.wait() == 0
        eventually(lambda: demand() == 0)
