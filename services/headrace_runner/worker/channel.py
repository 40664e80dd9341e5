"""The worker's end of its line to the supervisor."""

import os
import socket

from headrace_runner import protocol
from headrace_runner.protocol import Begun, Reply


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._incoming = self._socket.makefile("rb")
        # A lock that holds across forks, as a task's threads and processes may all use its context.
        self._take_turn, self._return_turn = os.pipe()
        os.write(self._return_turn, b"!")

    def send(self, frame: protocol.FromWorker) -> None:
        self._socket.sendall(protocol.encode(frame))

    def note_begun(self) -> None:
        self.send(Begun())

    def ask(self, question: protocol.Question) -> Reply:
        turn = os.read(self._take_turn, 1)
        try:
            self.send(question)
            reply = self.receive()
        finally:
            os.write(self._return_turn, turn)
        assert isinstance(reply, Reply)
        return reply

    def receive(self) -> object:
        """None once the supervisor has gone."""
        header = self._incoming.read(protocol.HEADER.size)
        if len(header) < protocol.HEADER.size:
            return None
        return protocol.decode_to_worker(self._incoming.read(*protocol.HEADER.unpack(header)))
