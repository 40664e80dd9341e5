"""An OpenLineage receiver on loopback, and the checks that every event must pass."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

_TIMEOUT_SECONDS = 60
_SCHEMAS = {
    file.stem: json.loads(file.read_text())
    for file in (Path(__file__).parent / "schemas").glob("*.json")
}
_REGISTRY = Registry().with_resources(
    (each["$id"], Resource.from_contents(each)) for each in _SCHEMAS.values()
)
_FACETS = {
    "parent": "ParentRunFacet",
    "errorMessage": "ErrorMessageRunFacet",
    "jobType": "JobTypeJobFacet",
    "processing_engine": "ProcessingEngineRunFacet",
}


def _validate(document, reference):
    formats = Draft202012Validator.FORMAT_CHECKER
    assert {"uuid", "date-time"} <= formats.checkers.keys()
    validator = Draft202012Validator(
        {"$ref": reference}, registry=_REGISTRY, format_checker=formats
    )
    validator.validate(document)


def check_schemas(event):
    _validate(event, event["schemaURL"])
    for key, facet in (event["run"]["facets"] | event["job"]["facets"]).items():
        if name := _FACETS.get(key):
            _validate(facet, f"{_SCHEMAS[name]['$id']}#/$defs/{name}")


def ends(events):
    """Each run's label and end, in the order of their starts. Each must have one of both."""
    runs = defaultdict(list)
    for event in events:
        check_schemas(event)
        runs[event["run"]["runId"]].append(event)
    for own in runs.values():
        types = [each["eventType"] for each in own]
        assert types in (["START", "COMPLETE"], ["START", "FAIL"], ["START", "ABORT"]), label(
            own[0]
        )
    return [(label(end), end["eventType"]) for _, end in runs.values()]


def label(event):
    indexes = event["run"]["facets"]["headrace_run"].get("indexes", ())
    return event["job"]["name"] + "".join(f"[{index}]" for index in indexes)


def end_of(events, job):
    return [each for each in events if label(each) == job and each["eventType"] != "START"][-1]


def names(datasets):
    return [(each["namespace"], each["name"]) for each in datasets]


class Receiver(ThreadingHTTPServer):
    """`answer` gives the status for an event, or None to hang."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = lambda event: 201
        self.accepted, self.refused, self.requests = [], [], []
        self.changed = threading.Condition()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def wait_until(self, condition):
        with self.changed:
            assert self.changed.wait_for(condition, _TIMEOUT_SECONDS), list(
                map(label, self.accepted)
            )

    def once_ended(self, *run_ids):
        """What it has accepted, once that includes the ends of these runs."""

        def ended():
            facets = (each["run"]["facets"]["headrace_run"] for each in self.accepted)
            return {each["runId"] for each in facets if "state" in each and "task" not in each}

        self.wait_until(lambda: ended() >= set(run_ids))
        return list(self.accepted)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.changed:
            status = server.answer(event)
            server.requests.append((self.path, self.headers["Authorization"]))
            (server.accepted if status == 201 else server.refused).append(event)
            server.changed.notify_all()
        if status is None:
            server.closing.wait()
            self.close_connection = True
            return
        # As some servers do, it quotes the request in its complaint.
        body = b"" if status == 201 else f"Bad. Sent by {self.headers['Authorization']}".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
