"""Traces and errors, as a collector on loopback receives them."""

import gzip
import json
import os
import queue
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.site import ready


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            is_zipped = self.headers["Content-Encoding"] == "gzip"
            server.bodies.put(gzip.decompress(body) if is_zipped else body)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = queue.Queue()
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_a_run_is_one_trace_across_a_restart_of_the_planner(site, collector):
    site.define("""
        @task(retries=1, retry_delay=0)
        def flaky():
            assert context().attempt == 2, "not yet"

        @workflow
        def flow():
            flaky() >> task(lambda: gate("last"), name="last")()
    """)
    last = site.gate("last")
    site.cli("deploy", site.project)
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}"}
    planner, *_ = site.serve("planner", "dispatcher", "runner", env=env)
    site.client.start("flow")
    site.reaches("running", "last")
    planner.terminate()
    planner.wait()
    (planner,) = site.serve("planner", env=env)
    last.open()
    (run,) = site.ended("flow")
    planner.terminate()
    planner.wait()

    first, second, final, root = spans = [
        span
        for body in collector.bodies.queue
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for span in resource.scope_spans[0].spans
    ]
    assert [span.name for span in spans] == ["flaky", "flaky", "last", "flow"]
    assert len({span.trace_id for span in spans}) == 1
    assert len({span.span_id for span in spans}) == 4
    assert {span.parent_span_id for span in (first, second, final)} == {root.span_id}
    assert ("not yet" in first.status.message, second.status.code) == (True, 0)
    assert first.start_time_unix_nano < first.end_time_unix_nano <= second.start_time_unix_nano
    attributes = {each.key: each.value for each in root.attributes}
    assert attributes["headrace.run_id"].string_value == run.id
    assert attributes["headrace.start_unknown"].bool_value


BROKEN_PLANNER = """
import os
from headrace_cli.app import main
from headrace_planner.core.planner import Planner

def handle(self, step, event):
    local = "-".join(["only", "in", "a", "variable"])
    raise RuntimeError(f"{os.environ['HEADRACE_SECRET_DB']} at pg://me:{'pw' * 3}@db/x")

Planner.handle = handle
main()
"""


def test_sentry_gets_a_services_error_without_variables_or_secrets(site, collector):
    site.define("@workflow\ndef flow(): empty('only')")
    site.cli("deploy", site.project)
    env = {"SENTRY_DSN": f"http://key@{collector.address}/1", "HEADRACE_SECRET_DB": "hunter2-xyz"}
    with subprocess.Popen(
        [sys.executable, "-c", BROKEN_PLANNER, "serve", "planner"], env=os.environ | site.env | env
    ) as planner:
        try:
            site.client.start("flow")
            body = collector.bodies.get().decode()
        finally:
            planner.kill()

    event = json.loads(body.splitlines()[2])
    (error,) = event["exception"]["values"]
    assert (error["type"], error["value"]) == ("RuntimeError", "*** at pg://***@db/x")
    assert error["stacktrace"]["frames"][-1]["function"] == "handle"
    assert event["tags"] == {"service": "planner", "partition": "0"}
    assert [text for text in ("hunter2", "only-in-a-variable", "pwpwpw") if text in body] == []


STOPPED_PLANNER = """
import sys
import structlog
from headrace_events.config.settings import Settings
from headrace_server.monitoring.setup import monitoring

with monitoring(Settings(secrets_dir=sys.argv[1]), ["planner"], "127.0.0.1", None):
    structlog.get_logger().error("stopped", service="planner", reason="It lost hunter2-xyz.")
"""


@pytest.mark.parametrize("secrets_dir", [".", "only-on-the-runners"])
def test_sentry_is_told_why_a_partition_has_stopped(collector, tmp_path, secrets_dir):
    env = {"SENTRY_DSN": f"http://key@{collector.address}/1", "HEADRACE_SECRET_DB": "hunter2-xyz"}
    command = [sys.executable, "-c", STOPPED_PLANNER, tmp_path / secrets_dir]
    subprocess.run(command, env=os.environ | env, check=True)
    event = json.loads(collector.bodies.get(timeout=30).splitlines()[2])
    assert event["message"] == "stopped: It lost ***."


def test_a_missing_extra_is_named_and_the_service_runs_on(site, collector):
    for module in ("sentry_sdk", "opentelemetry"):
        site.write(f"{module}.py", "raise ImportError")
    env = {
        "PYTHONPATH": str(site.project),
        "SENTRY_DSN": f"http://key@{collector.address}/1",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{collector.address}/v1/traces",
    }
    log = ready(site.popen("serve", "planner", env=env)).log.read_text()
    errors = [json.loads(line).get("error", "") for line in log.splitlines()]
    fixes = [error.rpartition(": ")[2] for error in errors if error]
    assert fixes == ['pip install ".[sentry]"', 'pip install ".[otel]"']
