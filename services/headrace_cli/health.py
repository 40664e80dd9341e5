"""Answers GET /healthz on loopback, for whatever supervises the process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from headrace_model.errors import UsageError


@contextmanager
def health_endpoint(port: int | None) -> Iterator[threading.Event]:
    """It answers 503 until the event is set."""
    is_ready = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            health = HTTPStatus.OK if is_ready.is_set() else HTTPStatus.SERVICE_UNAVAILABLE
            self.send_response(health if self.path == "/healthz" else HTTPStatus.NOT_FOUND)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the services' own lines."""

    if port is None:
        yield is_ready
        return
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except (OSError, OverflowError) as error:
        raise UsageError(f"Cannot listen on port {port} ({error}). Pass another --port.") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield is_ready
        finally:
            server.shutdown()
