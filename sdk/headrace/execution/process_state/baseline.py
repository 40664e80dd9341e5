"""The state that each task starts from, and what imports have added to it.

A script imports its modules afresh, but a worker imports each one once. So what an import changes
cannot simply be undone with the rest: the next task's `import` would not make the change again.
"""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

from headrace.execution.process_state import snapshots
from headrace.execution.process_state.settings import INCIDENTAL
from headrace.execution.process_state.snapshots import Changes
from headrace.execution.project_files import is_project_file


class Baseline:
    def __init__(self) -> None:
        self.threads: set[threading.Thread] = set()  # those that imports started, and no task
        self._state: snapshots.Snapshot = {}
        self._changes_by_file: dict[str, Changes] = {}
        self._applied: dict[str, Changes] = {}  # those that the current task began with
        self._root = ""
        self._importing_thread: int | None = None
        self._is_loading = self._is_unrestorable = False

    def take(self) -> None:
        self._state, self._is_unrestorable = snapshots.take(), False

    def restore(self, may_undo: Callable[[], bool] = lambda: True) -> bool:
        """False if a change remains. `may_undo` is asked if the task itself made a change."""
        now, applied, self._applied = snapshots.take(), self._applied, {}
        if now == self._state:
            return not self._is_unrestorable
        at_start = reduce(snapshots.with_changes, applied.values(), self._state)
        is_changed = snapshots.changes_between(at_start, now).keys() - INCIDENTAL
        if is_changed and not may_undo():
            return False
        return snapshots.restore(self._state, now) and not self._is_unrestorable

    @contextmanager
    def loading(self, file: str) -> Iterator[None]:
        """Record what the project's own code changes as a file is loaded, for `apply`."""
        before, self._is_loading = snapshots.take(), True
        try:
            yield
        except BaseException:  # its modules stay imported, but their changes will be undone
            self._is_unrestorable = True
            raise
        finally:
            self._is_loading = False
        self.threads.update(threading.enumerate())
        changes = snapshots.changes_between(before, snapshots.take())
        changed = snapshots.with_changes(self._state, changes)
        self._changes_by_file[file] = self._applied[file] = {
            setting: change
            for setting, change in changes.items()
            if changed[setting] != self._state.get(setting)
        }

    def apply(self, file: str) -> None:
        """Make again the changes that loading this file made."""
        if changes := self._changes_by_file[file]:
            self._applied[file], now = changes, snapshots.take()
            snapshots.restore(snapshots.with_changes(now, changes), now)

    def is_changed_by(self, file: str) -> bool:
        return bool(self._changes_by_file[file])

    @contextmanager
    def watching_imports(self, root: str) -> Iterator[None]:
        """Meanwhile, what a library changes as this thread imports it joins the baseline."""
        # Python has no public hook for the end of an import. It calls this for each new module.
        machinery: Any = vars(importlib)["_bootstrap"]
        self._root, self._load = root, machinery._find_and_load
        self._importing_thread, machinery._find_and_load = threading.get_ident(), self._import
        try:
            yield
        finally:
            machinery._find_and_load = self._load

    def _import(self, name: str, *arguments: Any) -> Any:
        if self._importing_thread != threading.get_ident() or name in sys.modules:
            return self._load(name, *arguments)
        is_own, before = self._is_own(name), snapshots.take()
        if not is_own:  # one comparison covers all that the library imports
            self._importing_thread = None
        state = self._state
        try:
            return self._load(name, *arguments)
        finally:
            self._importing_thread = threading.get_ident()
            after = snapshots.take()
            if not is_own:
                changes = snapshots.changes_between(before, after)
                self._state = snapshots.with_changes(state, changes)
            elif not self._is_loading:
                # A task imported it, so some later tasks need its changes and others must not.
                by_libraries = snapshots.changes_between(state, self._state)
                self._is_unrestorable |= after != snapshots.with_changes(before, by_libraries)

    def _is_own(self, name: str) -> bool:
        with suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(name.partition(".")[0]):
                places = [spec.origin or "", *(spec.submodule_search_locations or ())]
                return any(is_project_file(place, self._root) for place in places)
        return False


BASELINE = Baseline()
