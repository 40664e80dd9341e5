"""Answers requests from the Python that a virtualenv operator starts.

If that Python has Airflow, it expects a socket to its supervisor, and speaks in frames on it.
"""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from headrace.airflow import home, internals

_HEADER_BYTES = 4
_STANDARD_OUTPUT = 1


@contextmanager
def proxying_requests(task: Any) -> Iterator[None]:
    if not internals.is_a(task, internals.VIRTUALENV_OPERATOR):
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
        os.environ[internals.SUPERVISOR_FD] = str(theirs.fileno())
        thread = threading.Thread(target=_serve, args=[ours])
        thread.start()
        try:
            yield
        finally:
            ours.shutdown(socket.SHUT_RDWR)
            thread.join()


def _serve(connection: socket.socket) -> None:
    with connection.makefile("rb") as incoming, suppress(OSError, msgspec.DecodeError):
        while header := incoming.read(_HEADER_BYTES):
            reply, carries_log = internals.reply_to(incoming.read(int.from_bytes(header)))
            if carries_log:
                socket.send_fds(connection, [reply], [_STANDARD_OUTPUT])
            else:
                connection.sendall(reply)
