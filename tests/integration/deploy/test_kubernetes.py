"""The commands, environments and probes of the manifests, with this test in KEDA's place."""

import json
import subprocess
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
import yaml

from tests.integration.deploy.containers import DEPLOY, Container, require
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
def manifests():
    built = subprocess.check_output([require("kustomize"), "build", DEPLOY / "kubernetes"])
    by_kind = {}
    for manifest in yaml.safe_load_all(built):
        by_kind.setdefault(manifest["kind"], {})[manifest["metadata"]["name"]] = manifest
    return by_kind


def container_of(template):
    (container,) = template["spec"]["containers"]
    return container


def test_the_scaler_finds_the_dispatcher_and_counts_in_whole_runners(manifests):
    for job in manifests["ScaledJob"].values():
        scaler = job["spec"]["triggers"][0]["metadata"]
        arguments = container_of(job["spec"]["jobTargetRef"]["template"])["args"]
        value_of = dict(pairwise(arguments))
        assert scaler["targetValue"] == value_of["--slots"]
        assert "--exit-when-idle" in arguments

        url = urlsplit(scaler["url"])
        assert url.path == f"/queues/{value_of['--queue']}"
        name, namespace, _ = url.hostname.split(".")
        service = manifests["Service"][name]
        assert service["metadata"]["namespace"] == namespace
        assert url.port == service["spec"]["ports"][0]["port"]
        pod = manifests["Deployment"]["dispatcher"]["spec"]["template"]
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


def test_work_waits_for_a_runner_which_drains_when_evicted(manifests, kafka, tmp_path):
    def start(name, template):
        spec = container_of(template)
        settings = manifests["ConfigMap"][spec["envFrom"][0]["configMapRef"]["name"]]["data"]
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
        deployments = manifests["Deployment"].items()
        pods = {name: start(name, each["spec"]["template"]) for name, each in deployments}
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
