"""The manifests on a real control plane, with KEDA's own operator. The test acts for the nodes."""

import json
import re
import subprocess
import sys

import pytest

from tests.integration.deploy.manifests import container_of, with_every_queue
from tests.platform.kubernetes import Cluster
from tests.support.paths import CHECKOUT
from tests.support.probes import Probed, eventually

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

SERVICES = ("trigger", "planner", "dispatcher", "notifier", "console")
OF_THE_QUEUE = "--selector=scaledjob.keda.sh/name=runner-default"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.manifests = with_every_queue(cluster.folder)
        cluster.kubectl("apply", "--filename", cluster.manifests / "namespace.yaml")
        cluster.kubectl("apply", "--kustomize", cluster.manifests)
        cluster.kubectl("patch", "cronjob", "stuck-runners", '--patch={"spec": {"suspend": true}}')
        yield cluster


def pods_of(cluster, job):
    return list(cluster.get("pods", f"--selector=job-name={job}"))


def start_job(cluster, name, queue="default"):
    """As KEDA does. Gives the name of its pod."""
    spec = cluster.get("scaledjobs")[f"runner-{queue}"]["spec"]["jobTargetRef"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
    cluster.kubectl("create", "--filename=-", input=json.dumps(job))
    return eventually(lambda: pods_of(cluster, name))[0]


def set_status(cluster, pod, phase, waiting=None):
    state = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
    status = {"phase": phase, "containerStatuses": [{"name": "headrace", "state": state}]}
    patch = json.dumps({"status": status})
    cluster.kubectl("patch", "pod", pod, "--subresource=status", "--type=merge", "--patch", patch)


def remove_stuck_runners(cluster, *options):
    """The CronJob's own command and script, with a token of its own account."""
    spec = cluster.get("cronjobs")["stuck-runners"]["spec"]["jobTemplate"]["spec"]["template"]
    (volume,) = spec["spec"]["volumes"]
    _, path, *arguments = container_of(spec)["command"]
    script = cluster.get("configmaps")[volume["configMap"]["name"]]["data"][path.split("/")[-1]]
    token = cluster.kubectl("create", "token", spec["spec"]["serviceAccountName"])
    (cluster.folder / "token").write_text(token)
    (cluster.folder / "namespace").write_text("headrace")
    return subprocess.check_output(
        [sys.executable, "-c", script, *arguments, "--account", cluster.folder, *options],
        env={"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)},
        text=True,
    )


def has_failed(cluster, job):
    conditions = cluster.get("jobs")[job]["status"].get("conditions", ())
    return "Failed" in [each["type"] for each in conditions]


def test_each_service_gets_two_pods_whose_disks_outlive_them(cluster):
    names = {f"{service}-{number}" for service in SERVICES for number in (0, 1)}
    eventually(lambda: names <= cluster.get("pods").keys())
    claims = cluster.get("persistentvolumeclaims")
    assert claims.keys() == {f"home-{name}" for name in names}

    cluster.kubectl("delete", "pod", "planner-0")
    pod = eventually(lambda: cluster.get("pods").get("planner-0"))
    volumes = {each["name"]: each for each in pod["spec"]["volumes"]}
    (home,) = [
        it for it in container_of(pod)["volumeMounts"] if it["mountPath"] == "/home/headrace"
    ]
    claim = volumes[home["name"]]["persistentVolumeClaim"]["claimName"]
    assert cluster.get("persistentvolumeclaims")[claim] == claims["home-planner-0"]


def test_the_namespace_admits_our_jobs_and_no_unrestricted_pod(cluster):
    pod = start_job(cluster, "training", queue="training")
    container = container_of(cluster.get("pods")[pod])
    assert container["image"] == "registry.example.com/training:7"
    assert container["resources"]["requests"] == {
        "cpu": "4",
        "memory": "16Gi",
        "nvidia.com/gpu": "1",
    }
    cluster.kubectl("create", "job", "by-hand", "--from=cronjob/stuck-runners")
    eventually(lambda: pods_of(cluster, "by-hand"))
    assert "violates PodSecurity" in cluster.try_kubectl("run", "plain", "--image=x").stderr


def test_only_runners_that_cannot_start_are_removed(cluster):
    pods = {name: start_job(cluster, name) for name in ("no-image", "pulling", "working")}
    set_status(cluster, pods["no-image"], "Pending", "ImagePullBackOff")
    set_status(cluster, pods["pulling"], "Pending", "ContainerCreating")
    set_status(cluster, pods["working"], "Running")

    assert remove_stuck_runners(cluster) == f"Removed {pods['no-image']}: ImagePullBackOff: \n"
    later = remove_stuck_runners(cluster, "--minutes=0")
    assert f"{pods['pulling']}: it has been pending" in later
    assert not [name for name in (*SERVICES, "working") if name in later]
    eventually(lambda: has_failed(cluster, "no-image") and has_failed(cluster, "pulling"))


def test_the_documented_upgrade_starts_the_new_image_on_the_old_disks(cluster):
    def images():
        pods = cluster.get("pods", "--selector=statefulset.kubernetes.io/pod-name").values()
        return [container_of(pod)["image"] for pod in pods]

    eventually(lambda: len(images()) == 10)
    claims = cluster.get("persistentvolumeclaims")
    file = cluster.manifests / "kustomization.yaml"
    file.write_text(re.sub("newTag: .*", "newTag: next", file.read_text()))
    manual = (CHECKOUT / "docs/reference/platform/deployment.md").read_text()
    stop = re.findall(r"^kubectl (delete [^#\n]*--cascade=foreground)", manual, re.MULTILINE)
    for command in stop:
        cluster.kubectl(*command.split())
    assert images() == []
    cluster.kubectl("apply", "--kustomize", cluster.manifests)
    eventually(lambda: images() == ["registry.example.com/headrace:next"] * 10)
    assert cluster.get("persistentvolumeclaims") == claims


def test_keda_replaces_a_runner_that_cannot_start_and_one_that_drains(cluster, site):
    def next_job():
        """Its name, and its pod's."""
        (job,) = eventually(lambda: cluster.get("jobs", OF_THE_QUEUE).keys() - jobs)
        jobs.add(job)
        return job, eventually(lambda: pods_of(cluster, job))[0]

    jobs, gate = set(), site.gate("long")
    site.define("""
        @task
        def long_task():
            gate("long")

        @workflow
        def long():
            long_task()

        @workflow
        def short():
            shell("true")
    """)
    site.client.deploy(site.project)
    url = f"http://127.0.0.1:{Probed(site, 'serve', 'dispatcher').port}/queues/default"
    patch = [{"op": "replace", "path": "/spec/triggers/0/metadata/url", "value": url}]
    cluster.kubectl("patch", "scaledjob/runner-default", "--type=json", "-p", json.dumps(patch))
    cluster.kubectl("delete", "scaledjob/runner-training")  # its address is not on this machine
    cluster.start_keda()
    # As it starts, KEDA polls twice at once, and could make two Jobs for one task.
    cluster.kubectl("wait", "--for=condition=Active=False", "--timeout=5m", "scaledjobs", "--all")
    site.serve("trigger", "planner")

    long = site.client.start("long")
    _, pod = next_job()
    set_status(cluster, pod, "Pending", "ImagePullBackOff")
    assert pod in remove_stuck_runners(cluster)

    draining, pod = next_job()
    set_status(cluster, pod, "Running")
    (runner,) = site.serve("runner", arguments=("--slots", 4))
    gate.wait_for_task()
    runner.terminate()
    eventually(lambda: any(each.draining for each in site.client.status().runners))

    short = site.client.start("short")
    next_job()
    assert not has_failed(cluster, draining)
    site.serve("runner", arguments=("--slots", 4))
    assert site.client.wait(short).state == "success"
    gate.open()
    assert site.client.wait(long).state == "success"
    assert cluster.get("jobs", OF_THE_QUEUE).keys() == jobs
