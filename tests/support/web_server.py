"""A real web server on loopback."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import trustme


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class WebServer(ThreadingHTTPServer):
    """Gives its `answers` in turn, and the last one again and again."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answers = [], []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def use_tls(self):
        """Gives the authority of its certificate, which nothing trusts yet."""
        authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http", "https")
        return authority

    def will(self, status=200, body=b"", hang=False, **headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"content_type": "application/json"}
        self.answers.append((status, {"content_length": len(body)} | headers, body, hang))
        return self


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(Request(self.command, self.path, headers, sent))
        answers = server.answers or server.will().answers
        status, headers, body, hang = answers.pop(0) if answers[1:] else answers[0]
        if status is None:  # it has read the request, and says nothing
            return server.closing.wait() if hang else None
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)
        return server.closing.wait() if hang else None

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass
