"""A worker's life: one attempt after another, with nothing of one left for the next."""

import faulthandler
import io
import logging
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from msgspec.structs import replace

from headrace.loaders.python import IMPORTS
from headrace_runner.protocol import Start, ToGuest
from headrace_runner.worker.attempt import run_attempt, surroundings_restored
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.library import Library
from headrace_runner.worker.waiting_room import WaitingRoom


def serve(descriptor: int) -> NoReturn:
    faulthandler.enable()
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    channel, library, own_pid = Channel(descriptor), Library(), os.getpid()
    while isinstance(order := channel.receive(), Start):
        with surroundings_restored():
            finished = run_attempt(order, channel, library.find)
            signal.alarm(0)
        if os.getpid() != own_pid:  # the task forked, and this is the copy
            break
        channel.send(replace(finished, is_spent=_has_leftovers()))
    if isinstance(order, ToGuest):
        WaitingRoom(channel).serve(order)
    os._exit(0)


def _has_leftovers() -> bool:
    """Whether a process or thread of the task is still there, or it has closed our output."""
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    threads = set(threading.enumerate()) - IMPORTS.threads - {threading.main_thread()}
    return bool(threads) or sys.stdout.closed or sys.stderr.closed
