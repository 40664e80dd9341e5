"""Takes, compares and restores snapshots of the process's settings."""

import sys
from collections.abc import Callable
from contextlib import suppress
from operator import call
from typing import Any, TypeAlias

from headrace.execution.process_state.settings import SETTINGS, Setting

Snapshot: TypeAlias = dict[Setting, Any]
Changes: TypeAlias = dict[Setting, tuple[Any, Any]]  # each value before and after

_ABSENT: Any = object()


_readers: dict[Setting, Callable[[], Any]] = {}
_not_imported = {setting.module for setting in SETTINGS}


def take() -> Snapshot:
    for name in [*filter(sys.modules.get, _not_imported)]:
        with suppress(AttributeError):  # another thread is still importing it
            module = sys.modules[name]
            _readers.update({each: each.reader(module) for each in SETTINGS if each.module == name})
            _not_imported.discard(name)
    try:
        return dict(zip(_readers, map(call, _readers.values()), strict=True))
    except Exception:
        return {setting: _read(reader) for setting, reader in _readers.copy().items()}


def _read(reader: Callable[[], Any]) -> Any:
    try:
        return reader()
    except Exception as error:  # such as for a working directory that has been removed
        return error


def changes_between(before: Snapshot, after: Snapshot) -> Changes:
    return {
        setting: (before.get(setting, _ABSENT), value)
        for setting, value in after.items()
        if before.get(setting, _ABSENT) != value
    }


def with_changes(snapshot: Snapshot, changes: Changes) -> Snapshot:
    """What the snapshot would be if the same changes were made to it."""
    return snapshot | {
        setting: _merge(snapshot.get(setting, _ABSENT), *change)
        for setting, change in changes.items()
    }


def _merge(value: Any, before: Any, after: Any) -> Any:
    if before is _ABSENT and isinstance(after, list):
        before = []
    if all(isinstance(each, dict) for each in (value, before, after)):
        kept = {key: each for key, each in value.items() if key in after or key not in before}
        return kept | {
            key: _merge(value.get(key, _ABSENT), before.get(key, _ABSENT), each)
            for key, each in after.items()
            if before.get(key, _ABSENT) != each
        }
    if isinstance(after, list) and isinstance(before, list):
        value = value if isinstance(value, list) else []
        # What was added stays on its side of the first item that was there already.
        first = next((n for n, each in enumerate(after) if each in before), len(after))
        added = [(n, each) for n, each in enumerate(after) if each not in before + value]
        return [
            *(each for n, each in added if n < first),
            *(each for each in value if each in after or each not in before),
            *(each for n, each in added if n > first),
        ]
    return after


def restore(wanted: Snapshot, now: Snapshot) -> bool:
    """Whether the process has become as it was in `wanted`."""
    if now == wanted:
        return True
    for setting in SETTINGS:
        if setting.set and setting in wanted and now[setting] != wanted[setting]:
            with suppress(Exception):  # then it still differs below
                setting.set(sys.modules[setting.module], wanted[setting])
    return take() == wanted
