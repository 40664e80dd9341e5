"""The fork server: imports what every worker needs, then forks a reaper and a worker on request.

It never loads user code, so each worker starts as clean as a new interpreter, and far sooner.
A library that takes seconds to import has a fork server of its own, which preloads it.
"""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

import headrace.kinds.python  # noqa: F401
from headrace_events.system import linux
from headrace_runner import presence
from headrace_runner.worker import debugger, reaper
from headrace_runner.worker.main_loop import serve, set_up_output
from headrace_runner.worker.warm_up import warm_up


def _become_reaper(folder: int | None, descriptors: list[int]) -> NoReturn:
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.adopt_orphans()
    while descriptors:
        channel, control, output = descriptors
        os.write(control, b"%d " % os.getpid())
        for standard in (1, 2):
            os.dup2(output, standard)
        os.close(output)
        if folder:
            presence.tree_begins(folder)
        if not (worker := os.fork()):
            if folder:
                os.close(folder)
            os.close(control)
            reaper.set_up_worker()
            serve(channel)
        os.close(channel)
        descriptors = reaper.watch(worker, control, folder)
    os._exit(0)


if __name__ == "__main__":
    requests = socket.socket(fileno=int(sys.argv.pop(1)))
    requests.setblocking(True)
    folder = int(number) if (number := sys.argv.pop(1)) else None
    if sys.argv[1:]:
        with suppress(Exception):  # the task will fail with the same error
            import_module(sys.argv.pop(1))
    set_up_output()
    debugger.install()
    warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that reapers leave no zombies
    gc.freeze()  # or each worker's first collection would copy every page that it shares
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            requests.close()
            _become_reaper(folder, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)
