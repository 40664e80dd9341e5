"""A worker's life: one attempt after another, with nothing of one left for the next."""

import faulthandler
import io
import logging
import os
import signal
import sys
from functools import wraps
from typing import Any, NoReturn

from msgspec.structs import replace

from headrace.process_state.baseline import BASELINE
from headrace_runner.protocol import Start, ToGuest
from headrace_runner.worker import exiting
from headrace_runner.worker.attempt import run_attempt
from headrace_runner.worker.channel import Channel
from headrace_runner.worker.library import Library
from headrace_runner.worker.waiting_room import WaitingRoom


def serve(descriptor: int) -> NoReturn:
    faulthandler.enable()
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    _log_to_stderr()
    channel, library, own_pid = Channel(descriptor), Library(), os.getpid()
    BASELINE.take()
    has_worked = False
    while isinstance(order := channel.receive(), Start):
        with BASELINE.watching_imports(order.code_dir):
            finished = run_attempt(order, channel, library.find, on_return=exiting.wait_for_threads)
        if os.getpid() != own_pid:  # the task forked, and this is the copy
            os._exit(0)
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        if order.is_last or exiting.has_leftovers() or not BASELINE.restore(library.is_as_loaded):
            exiting.run_exit_handlers()  # before the attempt ends, and so within its timeout
            channel.send(replace(finished, is_spent=True))
            os._exit(0)
        channel.send(finished)
        has_worked = True
    if isinstance(order, ToGuest):
        WaitingRoom(channel).serve(order)
    elif has_worked:
        exiting.run_exit_handlers()
    os._exit(0)


def _log_to_stderr() -> None:
    """Until the task calls `basicConfig` itself, which does nothing while there is a handler."""
    configure = logging.basicConfig
    configure(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    ours = logging.root.handlers[:1]

    @wraps(configure)
    def replace_ours(**options: Any) -> None:
        if options and logging.root.handlers == ours:
            options["force"] = True
        configure(**options)

    logging.basicConfig = replace_ours
