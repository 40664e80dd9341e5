"""Reads a service's HTTP port as a probe or Prometheus does."""

import time
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka import free_ports
from tests.support.site import ready


def eventually(condition):
    """What is only ever polled has no event to wait on. The test's timeout ends a vain wait."""
    while not (outcome := condition()):
        time.sleep(0.05)
    return outcome


class Probed:
    def __init__(self, site, *arguments, env=None):
        self.port = free_ports(1)
        self.process = ready(site.popen(*arguments, "--port", self.port, env=env))

    def get(self, path):
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}")
        if token := getattr(self.process, "token", None):
            request.add_header("Authorization", f"Bearer {token}")
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, response.read().decode()

    def samples(self, name):
        """By their label values."""
        return {
            tuple(sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"headrace_{name}"
        }
