"""Reads a Delta table's log: one file of JSON actions for each commit, numbered without gaps."""

import hashlib
import re
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from headrace.sources.tables.folders import Folder
from headrace.sources.tables.positions import Changes, DeltaPosition, NoTable, Position
from headrace_model.errors import HeadraceError

_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..+)")
# A commit has a time or a random file name near its start, and may be megabytes long.
_FINGERPRINT_BYTES = 4096


class _FileAction(Struct, rename="camel"):
    data_change: bool | None = None  # compaction writes false; vacuum has no file actions at all


class _CommitInfo(Struct, rename="camel"):
    """The protocol lets writers put any JSON here."""

    in_commit_timestamp: Any = None
    timestamp: Any = None

    @property
    def time_ms(self) -> int:
        times = self.in_commit_timestamp, self.timestamp
        return next((int(each) for each in times if each and isinstance(each, int | float)), 0)


class _Action(Struct, rename="camel"):
    add: _FileAction | None = None
    remove: _FileAction | None = None
    commit_info: _CommitInfo | None = None


_ACTIONS = msgspec.json.Decoder(_Action)


class _Commit(NamedTuple):
    version: int
    fingerprint: str | None
    time_ms: int  # 0 if the writer did not record it
    changes_rows: bool

    def position(self, incarnation: str = "") -> DeltaPosition:
        return DeltaPosition(self.version, self.fingerprint, self.time_ms, incarnation)


class DeltaReader:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def position_at(self, deployed: datetime) -> Position:
        for version, modified in sorted(self._versions().items(), reverse=True):
            commit = self._commit_or_placeholder(version)
            if (commit.time_ms / 1000 or modified) <= deployed.timestamp():
                return commit.position()
        return DeltaPosition()

    def changes_since(self, since: Position) -> Changes:
        if not isinstance(since, DeltaPosition):
            return self._recreated()
        head = self._folder.read(_commit_file(since.version), _FINGERPRINT_BYTES)
        if head is None:
            return self._changes_without_commit(since)
        if _fingerprint(head) != since.fingerprint:
            return self._recreated()
        return self._read_on(since)

    def _read_on(self, position: DeltaPosition) -> Changes:
        rows_changed = False
        while commit := self._commit(position.version + 1):
            position = commit.position(position.incarnation)
            rows_changed |= commit.changes_rows
        return Changes(position, rows_changed)

    def _changes_without_commit(self, since: DeltaPosition) -> Changes:
        """The commit last seen has been cleaned up behind a checkpoint, or dropped."""
        newest = self._commit_or_placeholder(max(self._versions()))
        if newest.version < since.version:
            if newest.time_ms and newest.time_ms <= since.time_ms:  # older, so not a new table
                raise HeadraceError(
                    f"The Delta log ends at version {newest.version}, though it once reached "
                    f"{since.version}. The next commit will count as a new table."
                )
            return self._recreated()
        changes = self._read_on(since)
        assert isinstance(changes.position, DeltaPosition)
        if changes.position.version < newest.version:
            # Commits went unseen, and a checkpoint does not say what they did.
            return Changes(newest.position(since.incarnation), rows_changed=True)
        return changes

    def _recreated(self) -> Changes:
        newest = self._commit_or_placeholder(max(self._versions()))
        return Changes(newest.position(f"{newest.version}-{newest.fingerprint}"), rows_changed=True)

    def _versions(self) -> dict[int, float]:
        """Each version that has a commit or a checkpoint, and when that was written."""
        files = sorted(self._folder.files("_delta_log").items())  # a commit after its checkpoint
        versions = {
            int(match[1]): modified
            for name, modified in files
            if (match := _LOG_FILE.fullmatch(name))
        }
        if not versions:
            raise NoTable
        return versions

    def _commit_or_placeholder(self, version: int) -> _Commit:
        return self._commit(version) or _Commit(version, None, 0, changes_rows=True)

    def _commit(self, version: int) -> _Commit | None:
        content = self._folder.read(_commit_file(version))
        return None if content is None else _parse_commit(version, content)


def _parse_commit(version: int, content: bytes) -> _Commit:
    try:
        actions = _ACTIONS.decode_lines(content)
    except msgspec.DecodeError:
        actions = []
    if not actions:
        raise HeadraceError(f"{_commit_file(version)} is not a whole Delta commit.")
    info = next((action.commit_info for action in actions if action.commit_info), _CommitInfo())
    files = (file for action in actions for file in (action.add, action.remove) if file)
    changes_rows = any(file.data_change is not False for file in files)
    return _Commit(version, _fingerprint(content), info.time_ms, changes_rows)


def _commit_file(version: int) -> str:
    return f"_delta_log/{version:020}.json"


def _fingerprint(content: bytes) -> str:
    return hashlib.blake2b(content[:_FINGERPRINT_BYTES], digest_size=8).hexdigest()
