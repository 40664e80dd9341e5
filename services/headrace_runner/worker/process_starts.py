"""Wraps each of Python's ways to start a process, so that it is the running attempt's."""

import os
import subprocess
from collections.abc import Callable
from functools import wraps
from multiprocessing.process import BaseProcess
from typing import Any

from headrace_runner.worker.attempt_processes import AttemptProcesses


def track(current: Callable[[], AttemptProcesses | None]) -> None:
    own_pid = os.getpid()

    def wrap(holder: object, name: str, start: Callable[..., Any]) -> None:
        @wraps(original := getattr(holder, name))
        def start_for_attempt(*args: Any, **options: Any) -> Any:
            if os.getpid() == own_pid and (processes := current()):
                return start(processes, original, *args, **options)
            return original(*args, **options)

        setattr(holder, name, start_for_attempt)

    wrap(subprocess.Popen, "__init__", _popen)
    wrap(BaseProcess, "start", _multiprocessing)
    wrap(os, "fork", AttemptProcesses.fork)
    wrap(os, "forkpty", _forkpty)
    wrap(os, "system", _system)
    wrap(os, "posix_spawn", _posix_spawn)
    wrap(os, "posix_spawnp", _posix_spawn)


def _popen(
    processes: AttemptProcesses, popen: Any, process: Any, /, *args: Any, **options: Any
) -> None:
    popen(process, *args, **(processes.options(options) if len(args) < 2 else options))
    processes.add(process.pid)


def _multiprocessing(processes: AttemptProcesses, start: Any, process: Any) -> None:
    """Only the process itself: the fork server and the resource tracker serve every attempt."""
    start(process)
    processes.add(process.pid)


def _forkpty(processes: AttemptProcesses, forkpty: Any) -> tuple[int, int]:
    mark = processes.options({"env": {}})["env"]
    pid, terminal = forkpty()
    if pid:
        processes.add(pid)
    else:
        os.environ.update(mark)
    return pid, terminal


def _system(processes: AttemptProcesses, system: Any, command: Any) -> int:
    """Gives a wait status, as `os.system` does."""
    code = subprocess.call(os.fspath(command), shell=True, close_fds=False)
    return -code if code < 0 else code << 8


def _posix_spawn(
    processes: AttemptProcesses, spawn: Any, path: Any, argv: Any, env: Any, /, **options: Any
) -> int:
    own = processes.options({"env": env})
    # Before the caller's own actions, which may send the output elsewhere.
    to_log = [(os.POSIX_SPAWN_DUP2, own["stdout"], standard) for standard in (1, 2)]
    options["file_actions"] = [*to_log, *(options.get("file_actions") or ())]
    pid: int = spawn(path, argv, own["env"], **options)
    processes.add(pid)
    return pid
