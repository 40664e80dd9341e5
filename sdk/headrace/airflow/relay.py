"""The seam's other half: requests from the Python that a virtualenv operator starts.

If that Python has Airflow, it expects a socket to its supervisor, and speaks in frames on it.
"""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from airflow.sdk.execution_time import comms
from pydantic import TypeAdapter

from headrace.airflow import home, seam
from headrace.airflow.graphs import class_of
from headrace.airflow.refusals import is_a

_HEADER_BYTES = 4
_STANDARD_OUTPUT = 1


@contextmanager
def relaying(task: Any) -> Iterator[None]:
    if not is_a(class_of(task), "_BasePythonVirtualenvOperator"):
        yield
        return
    if not getattr(task, "inherit_env", True):  # or its Airflow would make ~/airflow
        needed = {name: os.environ[name] for name in ("AIRFLOW_HOME", home.LOG_FOLDER)}
        task.env_vars = needed | (task.env_vars or {})
    # Its script needs Airflow to set itself up, and keeps that from opening a database.
    os.environ.pop(home.AS_LIBRARY, None)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.set_inheritable(True)
        os.environ["__AIRFLOW_SUPERVISOR_FD"] = str(theirs.fileno())
        thread = threading.Thread(target=_serve, args=[ours])
        thread.start()
        try:
            yield
        finally:
            ours.shutdown(socket.SHUT_RDWR)
            thread.join()


def _serve(line: socket.socket) -> None:
    requests = TypeAdapter[Any](comms.ToSupervisor)
    with line.makefile("rb") as incoming, suppress(OSError, msgspec.DecodeError):
        while header := incoming.read(_HEADER_BYTES):
            data = incoming.read(int.from_bytes(header))
            frame = msgspec.msgpack.decode(data, type=comms._RequestFrame)
            if frame.body["type"] == "ResendLoggingFD":
                reply = comms._ResponseFrame(frame.id, comms.SentFDs(fds=[]).model_dump())
                socket.send_fds(line, [reply.as_bytes()], [_STANDARD_OUTPUT])
                continue
            try:
                answer = seam.Supervisor().send(requests.validate_python(frame.body))
                reply = comms._ResponseFrame(frame.id, answer and answer.model_dump(by_alias=True))
            except Exception as error:  # it is raised again over there
                refusal = comms.ErrorResponse(detail={"message": str(error)})
                reply = comms._ResponseFrame(frame.id, error=refusal.model_dump())
            line.sendall(reply.as_bytes())
