"""Hints from the operating system that a path has changed. Any of them may be lost.

A user gets few inotify instances, so all the triggers of a process share two: one for
single folders and one for trees.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import watchfiles

_Changes = set[tuple[watchfiles.Change, str]]

_RETRY_SECONDS = 1


@dataclass(frozen=True, eq=False)
class Listener:
    """Its callbacks run on its event loop."""

    folder: str  # a real path
    on_changes: Callable[[list[str]], None]  # paths relative to the folder; "" is the folder
    on_started: Callable[[], None]  # whatever happened before this may have been missed
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)

    def call(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self.loop.call_soon_threadsafe(callback, *arguments)


class _SharedWatch:
    def __init__(self, recursive: bool) -> None:
        self._recursive = recursive
        self._lock = threading.Lock()
        self._listeners: frozenset[Listener] = frozenset()
        self._is_running = False

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Only for local disks: setting up a watch holds the GIL, for ever on a hung mount."""
        with self._lock:
            self._listeners |= {listener}
            if not self._is_running:
                # No daemon: Python's exit must not cut it off inside native code.
                threading.Thread(target=self._run, name="file-notifications", daemon=False).start()
                self._is_running = True
        try:
            yield
        finally:
            with self._lock:
                self._listeners -= {listener}

    def _run(self) -> None:
        started: frozenset[Listener] = frozenset()
        stream: Generator[_Changes, None, None] | None = None
        while wanted := self._wanted():
            try:
                if stream and wanted <= started:
                    _deliver(next(stream), wanted)
                    continue
                # A stream's folders are fixed. Start the new one first, so that there is no gap.
                old, stream = stream, self._open(wanted)
                _deliver(next(stream), wanted)
                if old:
                    _deliver(next(old), wanted)
                    old.close()
                for listener in wanted - started:
                    listener.call(listener.on_started)
                started = wanted
            except (OSError, RuntimeError):  # a limit, or a name that is not UTF-8
                started, stream = frozenset(), None
                time.sleep(_RETRY_SECONDS)

    def _wanted(self) -> frozenset[Listener]:
        with self._lock:
            self._is_running = bool(self._listeners) and threading.main_thread().is_alive()
            return self._listeners if self._is_running else frozenset()

    def _open(self, listeners: Iterable[Listener]) -> Generator[_Changes, None, None]:
        return watchfiles.watch(
            *{listener.folder for listener in listeners},
            watch_filter=None,
            recursive=self._recursive,
            step=50,
            debounce=100,
            rust_timeout=1,  # come back after each step, to see who listens now
            yield_on_timeout=True,
            force_polling=False,
            ignore_permission_denied=True,
        )


FOLDERS = _SharedWatch(recursive=False)
TREES = _SharedWatch(recursive=True)


def _deliver(changes: _Changes, listeners: Iterable[Listener]) -> None:
    if not changes:
        return
    for listener in listeners:
        prefix = os.path.join(listener.folder, "")
        own = [path[len(prefix) :] for _, path in changes if f"{path}/".startswith(prefix)]
        if own:
            listener.call(listener.on_changes, own)
