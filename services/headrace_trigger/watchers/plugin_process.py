"""A plug-in's process: it answers each request on standard input with one batch."""

import os
import signal
import threading
from queue import SimpleQueue
from typing import BinaryIO

import msgspec

from headrace_trigger.watchers.batches import Poller, Request

_GRACE_SECONDS = 5
_decode = msgspec.json.Decoder(tuple[Request, str | None, float]).decode


def _listen(incoming: BinaryIO, requests: SimpleQueue[bytes]) -> None:
    for line in incoming:
        requests.put(line)
    os.killpg(os.getpid(), signal.SIGKILL)  # the service has gone, even if a poll is under way


def _serve() -> None:
    incoming, outgoing = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    # What a source prints would corrupt the replies, and could hold its secret.
    for standard in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    poller = Poller()
    while True:
        request, secret, seconds = _decode(requests.get())
        signal.alarm(int(seconds) + _GRACE_SECONDS)  # in case a poll starves _listen of the GIL
        batch = poller.poll(request, secret)
        signal.alarm(0)
        outgoing.write(msgspec.json.encode(batch) + b"\n")
        outgoing.flush()


if __name__ == "__main__":
    _serve()
