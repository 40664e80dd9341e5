"""The parent of a worker. It ensures that no process outlives the worker or the runner.

It holds a control socket, which closes when the runner stops the worker or itself dies.
On Linux it inherits every orphan below it, so not even setsid escapes.
Once its tree is gone, the runner may have it fork another worker, which saves forking a reaper.
"""

import os
import select
import signal
import socket
import time
from contextlib import suppress

from headrace_events.system import linux
from headrace_runner import presence

GRACE_SECONDS = 2
_WAKING_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def set_up_worker() -> None:
    """The worker adopts orphans too, so that it can tell when a task has left any."""
    os.setpgid(0, 0)
    linux.adopt_orphans()
    linux.die_with_parent()


def watch(worker: int, control: int, folder: int | None) -> list[int]:
    """Once the whole tree is gone, it writes the worker's exit code to `control`.

    It gives the descriptors for the next worker, if the runner sends any.
    """
    with suppress(OSError):
        os.setpgid(worker, worker)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    handlers = {number: signal.signal(number, lambda *_: None) for number in _WAKING_SIGNALS}

    exit_codes: dict[int, int] = {}
    while _reap(exit_codes) and worker not in exit_codes:
        if control in select.select([control, woken], [], [])[0]:
            break
        os.read(woken, 512)
    _end_tree(worker, exit_codes, woken)
    if folder:
        presence.tree_has_ended(folder)
    descriptors: list[int] = []
    with suppress(OSError), socket.socket(fileno=control) as runner:
        runner.sendall(b"%d" % exit_codes[worker])
        runner.shutdown(socket.SHUT_WR)
        descriptors = socket.recv_fds(runner, 1, 3)[1]
    signal.set_wakeup_fd(-1)
    for number, handler in handlers.items():
        signal.signal(number, handler)
    os.close(woken)
    os.close(wake)
    return descriptors


def _end_tree(worker: int, exit_codes: dict[int, int], woken: int) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    asked: set[int] = set()
    with suppress(OSError):
        os.killpg(worker, signal.SIGTERM)
    while _reap(exit_codes):
        if select.select([woken], [], [], 0.02)[0] and time.monotonic() < deadline:
            os.read(woken, 512)
            continue
        import psutil  # only now: most workers go at the first signal

        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if time.monotonic() >= deadline:
                    process.kill()
                elif process.pid not in asked and os.getpgid(process.pid) != worker:
                    asked.add(process.pid)
                    process.terminate()
    with suppress(OSError):  # where orphans cannot be adopted, the group is all we know of
        os.killpg(worker, signal.SIGKILL)


def _reap(exit_codes: dict[int, int]) -> bool:
    """Collect the children that have ended. False once there are none left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            exit_codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True
