"""A stand-in for Confluent's Schema Registry, which has no build that the tests can fetch."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient

PATH = "/apis/ccompat/v7"


class Registry(ThreadingHTTPServer):
    """Set `is_down` for an outage, and `authorization` to the header that it demands."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PATH}"
        self.schemas, self.subjects, self.paths = [], {}, []
        self.is_down, self.authorization = False, None
        self.lock = threading.Condition()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self):
        """Confluent's own, for its serializers."""
        return SchemaRegistryClient({"url": self.url})

    def wait_for_requests(self, count):
        with self.lock:
            assert self.lock.wait_for(lambda: len(self.paths) >= count, 120)

    def add(self, subject, schema, kind="AVRO", references=()):
        entry = {"schema": schema, "references": list(references)}
        entry |= {} if kind == "AVRO" else {"schemaType": kind}
        if entry not in self.schemas:
            self.schemas.append(entry)
        id, versions = self.schemas.index(entry) + 1, self.subjects.setdefault(subject, [])
        if id not in versions:
            versions.append(id)
        return self.entry(id) | {"subject": subject, "version": versions.index(id) + 1}

    def entry(self, id):
        return self.schemas[id - 1] | {"id": id, "guid": str(uuid.UUID(int=id))}

    def answer(self, path, body):
        match [unquote(part) for part in path.removeprefix(PATH).split("/")[1:]]:
            case _ if not path.startswith(PATH):
                pass
            case ["schemas", "ids" | "guids" as by, name]:
                id = int(name) if by == "ids" else uuid.UUID(name).int
                if not 0 < id <= len(self.schemas):
                    return 404, {"error_code": 40403, "message": f"Schema {name} not found"}
                return 200, self.entry(id)
            case ["subjects", subject, "versions"] if body:
                kind, references = body.get("schemaType", "AVRO"), body.get("references") or ()
                return 200, self.add(subject, body["schema"], kind, references)
            case ["subjects", subject, "versions", version]:
                if subject not in self.subjects:
                    return 404, {"error_code": 40401, "message": "Subject not found"}
                id = self.subjects[subject][int(version) - 1]
                return 200, self.entry(id) | {"subject": subject, "version": int(version)}
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        with server.lock:
            server.paths.append(path := urlsplit(self.path).path)
            server.lock.notify_all()
            if server.is_down:
                status, answer = 500, {"error_code": 50001, "message": "Error in the backend store"}
            elif server.authorization not in (None, self.headers.get("authorization")):
                status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
            else:
                status, answer = server.answer(path, sent and json.loads(sent))
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/vnd.schemaregistry.v1+json")
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = respond

    def log_message(self, *_):
        pass
