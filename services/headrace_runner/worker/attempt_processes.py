"""The processes that one attempt starts in a shared worker: their output, and their end."""

import os
import secrets
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from headrace_events.system import linux

if TYPE_CHECKING:
    import psutil

_MARK = "HEADRACE_SHARED_ATTEMPT"  # in their environment, by which an orphan is recognised
_PIPE_BYTES = 65536
_started: set[int] = set()  # by any attempt that has not ended


class AttemptProcesses:
    def __init__(self, log: Callable[[bytes], None]) -> None:
        self._log = log
        self._mark = ""
        self._children: list[psutil.Process] = []
        self._dying: list[psutil.Process] = []
        self._relay: _Relay | None = None
        self._lock = threading.Lock()

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        """For Popen. Output that would be inherited goes to the attempt's log."""
        output = self._output()
        variables = os.environ if given.get("env") is None else given["env"]
        inherited = (name for name in ("stdout", "stderr") if _is_standard(given.get(name)))
        return given | dict.fromkeys(inherited, output) | {"env": {**variables, _MARK: self._mark}}

    def fork(self, fork: Callable[[], int]) -> int:
        output = self._output()
        if pid := fork():
            self.add(pid)
        else:
            os.environ[_MARK] = self._mark
            for standard in (1, 2):
                os.dup2(output, standard)
        return pid

    def add(self, pid: int) -> None:
        import psutil

        with suppress(psutil.Error):
            self._children.append(psutil.Process(pid))
            _started.add(pid)

    def kill(self) -> bool:
        """Whether any is still there, or has output still to be read. If so, call it again."""
        if not (self._relay or self._children):
            return False
        try:
            for root in (*filter(_is_alive, self._children), *self._orphans()):
                self._dying += kill_tree(root.pid)
            if any(map(_is_alive, self._dying)):
                return True
            for each in self._dying:  # a child of its own is left to the code that started it
                if each.pid not in _started and each.is_running():
                    with suppress(ChildProcessError):
                        os.waitpid(each.pid, os.WNOHANG)
        except OSError:  # no file can be opened just now
            return True
        has_killed, self._dying = bool(self._dying), []  # one may have forked meanwhile
        if has_killed or (self._relay and not self._relay.end()):
            return True
        _started.difference_update(each.pid for each in self._children)
        self._relay, self._children = None, []
        return False

    def _orphans(self) -> list["psutil.Process"]:
        import psutil

        found = []
        for pid in set(linux.children_of_this_thread()) - _started:
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).environ().get(_MARK) == self._mark:
                    found.append(process)
        return found

    def _output(self) -> int:
        with self._lock:
            self._mark = self._mark or secrets.token_hex(8)
            self._relay = self._relay or _Relay(self._log)
            return self._relay.input


class _Relay:
    """On a thread, as the task may block the loop until its process has written everything."""

    def __init__(self, log: Callable[[bytes], None]) -> None:
        self._output, self.input = os.pipe()
        self._is_ending = False
        self._thread = threading.Thread(target=self._copy, args=[log], daemon=True)
        self._thread.start()

    def end(self) -> bool:
        if not self._is_ending:
            self._is_ending = True
            os.close(self.input)
        return not self._thread.is_alive()

    def _copy(self, log: Callable[[bytes], None]) -> None:
        (poll := select.poll()).register(self._output, select.POLLIN)
        last_reads = 32  # another attempt's fork may hold the pipe open
        while last_reads:
            is_ending = self._is_ending
            if poll.poll(0 if is_ending else 250):
                if not (data := os.read(self._output, _PIPE_BYTES)):
                    break
                log(data)
                last_reads -= is_ending
            elif is_ending:
                break
        os.close(self._output)


def kill_tree(root: int) -> list["psutil.Process"]:
    import psutil

    killed = []
    with suppress(psutil.Error):
        for process in (psutil.Process(root), *psutil.Process(root).children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
                killed.append(process)
    return killed


def _is_standard(stream: Any) -> bool:
    with suppress(OSError, ValueError):
        return (stream.fileno() if hasattr(stream, "fileno") else stream) in (None, 1, 2)
    return False


def _is_alive(process: "psutil.Process") -> bool:
    import psutil

    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
