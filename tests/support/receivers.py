"""A webhook and a mail server on loopback, which keep the notifications that they get."""

import email
import email.policy
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller

_TIMEOUT_SECONDS = 30


class Webhook(ThreadingHTTPServer):
    """Answers each post with `status`, or with none hangs."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"json://127.0.0.1:{self.server_port}/hook"
        self.status = 200
        self.posts = queue.Queue()
        self.closing = threading.Event()

    def next(self):
        return self.posts.get(timeout=_TIMEOUT_SECONDS)


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.put(post | {"status": status})
        if status is None:
            self.server.closing.wait()
        else:
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


class SmtpServer(Controller):
    """A port that was found free beforehand might be taken by the time that it listens."""

    def _trigger_server(self):
        self.port = self.server.sockets[0].getsockname()[1]
        super()._trigger_server()


class Mailbox:
    def __init__(self):
        self.refused, self.recipients = set(), []
        self._mails = queue.Queue()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "450 Try again later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.recipients += envelope.rcpt_tos
        self._mails.put(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def next(self):
        return self._mails.get(timeout=_TIMEOUT_SECONDS)


@pytest.fixture
def webhook():
    """Makes receivers."""
    servers = []

    def start():
        servers.append(server := Webhook())
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def mailbox():
    controller = SmtpServer(mailbox := Mailbox(), "127.0.0.1", 0, ready_timeout=_TIMEOUT_SECONDS)
    controller.start()
    place = f"127.0.0.1:{controller.port}"
    mailbox.url = f"mailto://{place}?from=headrace@example.com&to=ops@example.com"
    yield mailbox
    controller.stop()
