"""What Python does when a script ends, done for a task and for a worker."""

import atexit
import gc
import io
import os
import sys
import threading
from contextlib import suppress

from headrace.execution.process_state.baseline import BASELINE

_SECONDS_BEFORE_NOTICE = 1
_has_stopped_executors = threading.Event()  # after which none can be used in this process


def threads_of_task() -> set[threading.Thread]:
    return set(threading.enumerate()) - BASELINE.threads - {threading.main_thread()}


def wait_for_threads() -> None:
    """Wait for the task's threads that are not daemons."""
    if threading.active_count() == 1:
        return
    if any(not thread.daemon for thread in threads_of_task()):
        # An executor's threads end only when these tell them to, once they have done their work.
        for stop_executors in vars(threading)["_threading_atexits"][::-1]:
            stop_executors()
        _has_stopped_executors.set()
    while thread := next((each for each in threads_of_task() if not each.daemon), None):
        thread.join(_SECONDS_BEFORE_NOTICE)
        if thread.is_alive():
            print(
                f"The task's function has ended. Waiting for its thread {thread.name!r}, which is "
                "not a daemon.",
                file=sys.__stderr__,
            )
            thread.join()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    return False


def has_leftovers() -> bool:
    """Whether the task has left a process or thread, or broken what the next one needs."""
    if has_children():
        return True
    has_closed_output = any(each and each.closed for each in (sys.__stdout__, sys.__stderr__))
    has_threads = threading.active_count() > 1 and bool(threads_of_task())
    return has_threads or has_closed_output or _has_stopped_executors.is_set()


def run_exit_handlers() -> None:
    """Also flush the files that are still open. A full interpreter shutdown is far slower."""
    atexit._run_exitfuncs()
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(OSError, ValueError):
                each.flush()
