"""The worker's end of its socket to the supervisor."""

import os
import socket

from headrace_runner import protocol
from headrace_runner.protocol import Reply


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._incoming = self._socket.makefile("rb")
        # A pipe as a lock that works across forks: a task's processes may all use its context.
        self._lock_out, self._lock_in = os.pipe()
        os.write(self._lock_in, b"!")

    def send(self, frame: protocol.FromWorker) -> None:
        self._socket.sendall(protocol.encode(frame))

    def ask(self, request: protocol.Request) -> Reply:
        token = os.read(self._lock_out, 1)
        try:
            self.send(request)
            reply = self.receive()
        finally:
            os.write(self._lock_in, token)
        assert isinstance(reply, Reply)
        return reply

    def receive(self) -> object:
        """None once the supervisor has gone."""
        header = self._incoming.read(protocol.HEADER.size)
        if len(header) < protocol.HEADER.size:
            return None
        return protocol.decode_to_worker(self._incoming.read(*protocol.HEADER.unpack(header)))
