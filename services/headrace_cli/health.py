"""Whether a serving process is well, and GET /healthz on loopback for what supervises it."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from headrace_events.bus.seam import Bus
from headrace_model.errors import NoInstallation, Unreachable, UsageError

_CHECK_SECONDS = 3


@contextmanager
def health_endpoint(port: int | None) -> Iterator[threading.Event]:
    """It answers 503 unless the event is set."""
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


async def watch_bus(bus: Bus, is_healthy: threading.Event) -> None:
    """Keeps the event true to the bus, and raises if another bus has taken its place."""
    original = None
    while True:
        try:
            current = await bus.identity()
        except Unreachable:
            is_healthy.clear()
        else:
            if current is None or current != (original := original or current):
                raise NoInstallation(
                    f"The bus at {bus.address} was removed or replaced, so nothing sent to it "
                    "would reach these services. Start them again."
                )
            is_healthy.set()
        await asyncio.sleep(_CHECK_SECONDS)
