"""The worker's end of its line to the supervisor."""

import socket
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from headrace_events.payloads import Payload
from headrace_events.work import Upstream
from headrace_model.errors import BadValue
from headrace_runner import protocol
from headrace_runner.protocol import Reply, Start, WantBlob, WantValues, WantVariables


class Channel:
    """It is the Host of each task's context."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._incoming = self._socket.makefile("rb")
        self._asking = threading.Lock()  # a task's threads may all use its context
        self._scratch_dir = Path()

    def next_start(self) -> Start | None:
        """None once the supervisor has gone."""
        start = self._receive()
        if isinstance(start, Start):
            self._scratch_dir = Path(start.scratch_dir)
            return start
        return None

    def send(self, frame: protocol.FromWorker) -> None:
        self._socket.sendall(protocol.encode(frame))

    def fetch(self, payload: Payload) -> bytes | str:
        return self._ask(WantBlob(payload.blob)).data if payload.blob else payload.json or "null"

    def load(self, payload: Payload | None) -> Any:
        return msgspec.json.decode(self.fetch(payload)) if payload else None

    def value_of(self, task: str, key: str) -> Any:
        reply = self._ask(WantValues(task))
        return Upstream(reply.state).value_in(msgspec.json.decode(reply.data), task, key)

    def variables(self) -> Mapping[str, Any]:
        return dict(self._ask(WantVariables()).data)

    def make_work_dir(self) -> Path:
        folder = self._scratch_dir / "work"
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _ask(self, question: protocol.Question) -> Reply:
        with self._asking:
            self.send(question)
            reply = self._receive()
        assert isinstance(reply, Reply)
        if reply.error:
            raise BadValue(reply.error)
        return reply

    def _receive(self) -> object:
        header = self._incoming.read(protocol.HEADER.size)
        if len(header) < protocol.HEADER.size:
            return None
        return protocol.decode_to_worker(self._incoming.read(*protocol.HEADER.unpack(header)))
