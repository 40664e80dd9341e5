"""Builds and reads the Kubernetes manifests."""

import shutil
import subprocess

import yaml

from tests.integration.deploy.containers import DEPLOY, require


def with_every_queue(folder):
    """A copy in which the example queue is turned on."""
    copy = shutil.copytree(DEPLOY / "kubernetes", folder / "kubernetes")
    file = copy / "kustomization.yaml"
    file.write_text(file.read_text().replace("# - queues/", "- queues/"))
    return copy


def build(folder=DEPLOY / "kubernetes"):
    """By kind and name."""
    by_kind = {}
    for each in yaml.safe_load_all(
        subprocess.check_output([require("kustomize"), "build", folder])
    ):
        by_kind.setdefault(each["kind"], {})[each["metadata"]["name"]] = each
    return by_kind


def container_of(template):
    (container,) = template["spec"]["containers"]
    return container


def settings_of(container, manifests):
    maps = (manifests["ConfigMap"][each["configMapRef"]["name"]] for each in container["envFrom"])
    return {name: value for each in maps for name, value in each["data"].items()}
