"""A small HTTP server, in threads so that it can still say when the event loop is stuck."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import unquote

from headrace_console.ports import listen
from headrace_server.monitoring.monitor import Monitor, unavailable

_TIMEOUT_SECONDS = 10
_SHUTDOWN_POLL_SECONDS = 0.1


@contextmanager
def listening(monitor: Monitor, host: str, port: int) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    class Handler(BaseHTTPRequestHandler):
        timeout = _TIMEOUT_SECONDS

        def handle(self) -> None:
            with suppress(ConnectionError):  # a probe that has given up
                super().handle()

        def do_GET(self) -> None:
            path = unquote(self.path.partition("?")[0])
            future = asyncio.run_coroutine_threadsafe(monitor.respond(path), loop)
            try:
                response = future.result(_TIMEOUT_SECONDS)
            except TimeoutError:
                future.cancel()
                response = unavailable("the event loop is stuck")
            self.send_response(response.status)
            self.send_header("Content-Type", response.content_type)
            self.send_header("Content-Length", str(len(response.body)))
            self.end_headers()
            self.wfile.write(response.body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the services' own lines."""

    with ThreadingTCPServer((host, port), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.daemon_threads = listen(host, port), True
        threading.Thread(
            target=server.serve_forever, args=[_SHUTDOWN_POLL_SECONDS], daemon=True
        ).start()
        try:
            yield
        finally:
            server.shutdown()
