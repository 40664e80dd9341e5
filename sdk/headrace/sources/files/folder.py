"""Reads a folder on disk. Everything here blocks, and none of it keeps state."""

import hashlib
import os
import stat
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from headrace.sources.files.patterns import Names, Pattern, describe_bad_name, is_utf8
from headrace.sources.files.settling import Inspection, Stamp, differences
from headrace_events.messages.trigger_inbox import SettledFile
from headrace_events.system.linux import is_being_written
from headrace_events.system.mounts import is_local

_SAMPLE_BYTES = 128 * 1024  # from each end of a file, for its digest
_WHOLE_DIGEST_BYTES = 64 * 1024 * 1024  # to read more would hold up the other files
_LATEST_NS = 2**63 - 1  # what a message can carry: a wrong clock must not stop its batch


class Identity(NamedTuple):
    """Changes when a folder is replaced, mounted over, or its link is pointed elsewhere."""

    real_path: str
    device: int
    inode: int


class Scan(NamedTuple):
    changed: Iterable[str]
    problems: list[str]
    cpu_seconds: float


class Folder:
    def __init__(self, path: str, pattern: Pattern) -> None:
        self.prefix = os.path.join(path, "")
        self._path = path
        self._pattern = pattern

    def identity(self) -> Identity | None:
        with suppress(OSError):
            status = os.stat(self._path)
            return Identity(os.path.realpath(self._path), status.st_dev, status.st_ino)
        return None

    def is_local(self) -> bool:
        return is_local(self._path)

    def scan(self, known: Mapping[str, Stamp]) -> Scan:
        began = time.thread_time()
        problems: list[str] = []
        changed = differences(known, dict(self._walk(self._path, (), problems)))
        return Scan(changed, problems, time.thread_time() - began)

    def stamps(self, paths: Iterable[str]) -> dict[str, Stamp | None]:
        """The current stamps of these paths, and of all the files in those that are folders."""
        stamps: dict[str, Stamp | None] = {}
        is_linked = cache(self._is_reached_by_link)
        for path in paths:
            names = tuple(path.removeprefix(self.prefix).split("/"))
            if is_linked(names[:-1]):
                continue  # notifications follow links to folders, and would double their files
            if self._pattern.matches(names) and is_utf8(path):
                stamps[path] = _stamp_if_any(path)
            may_hold_matches = self._pattern.may_hold_matches(names)
            if may_hold_matches and os.path.isdir(path) and not os.path.islink(path):
                stamps.update(self._walk(path, names, problems=[]))
        return stamps

    def inspect(self, settled: Mapping[str, Stamp], recent: Container[str]) -> Inspection:
        """A `recent` file is complete only if it is known to have no writer."""
        # Asked once each, so that a marker that appears meanwhile does not split its batch.
        marked_ns, is_on_local_disk = cache(_marked_ns), cache(is_local)
        inspection = Inspection()
        for path, stamp in settled.items():
            marker = self._pattern.marker_of(path)
            if marker and not inspection.is_marked(path, _written_ns(stamp), marked_ns(marker)):
                continue
            has_writer = is_being_written(path)
            if (has_writer or path in recent) and not is_on_local_disk(_real_folder_of(path)):
                has_writer = None
            if has_writer:
                inspection.unfinished.append(path)
                continue
            if has_writer is None and path in recent:
                inspection.unverified.append(path)
                continue
            digest = _digest(path, stamp.size)
            if (latest := _stamp_if_any(path)) == stamp:  # it did not change during the checks
                inspection.complete.append(SettledFile(path, *stamp, digest))
            else:
                inspection.changed[path] = latest
        return inspection

    def _is_reached_by_link(self, names: Names) -> bool:
        return any(os.path.islink(self.prefix + each) for each in accumulate(names, os.path.join))

    def _walk(self, folder: str, above: Names, problems: list[str]) -> Iterator[tuple[str, Stamp]]:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    names = (*above, entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        if self._pattern.may_hold_matches(names):
                            yield from self._walk(entry.path, names, problems)
                    elif self._pattern.matches(names) and (stamp := _usable(entry.path, problems)):
                        yield entry.path, stamp
        except FileNotFoundError:
            if not above:
                problems.append(f"The folder {folder} does not exist. It is watched once it does.")
        except OSError as error:
            problems.append(f"Cannot read the folder {folder}: {error.strerror}.")


def _written_ns(stamp: Stamp) -> int:
    """A copied time of modification can lie in the future, but the ctime cannot."""
    return min(stamp.modified_ns, int(stamp.revision))


def _marked_ns(marker: str) -> int | None:
    """When the marker was written or moved into place."""
    try:
        return os.stat(marker).st_ctime_ns
    except OSError:
        return None


def _usable(path: str, problems: list[str]) -> Stamp | None:
    try:
        if is_utf8(path):
            return _stamp(path)
        problems.append(describe_bad_name(path))
    except FileNotFoundError:
        pass  # moved away since it was listed, or a link to nothing
    except OSError as error:
        problems.append(f"Cannot read {path}: {error.strerror}.")
    return None


def _stamp(path: str) -> Stamp | None:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return None
    return Stamp(status.st_size, min(status.st_mtime_ns, _LATEST_NS), str(status.st_ctime_ns))


def _stamp_if_any(path: str) -> Stamp | None:
    """A file that cannot be read counts as gone, until a scan finds it or says why not."""
    try:
        return _stamp(path)
    except OSError:
        return None


def _digest(path: str, size: int) -> str | None:
    """None for a file that we may not read: the runner may well be another user.

    It starts with the digest of the file's ends, which is all that some stored rows have.
    """
    whole = ""
    try:
        with open(path, "rb", opener=lambda _, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
            sample = os.pread(file.fileno(), _SAMPLE_BYTES, 0)
            if size > _SAMPLE_BYTES:
                sample += os.pread(file.fileno(), _SAMPLE_BYTES, size - _SAMPLE_BYTES)
            if 2 * _SAMPLE_BYTES < size <= _WHOLE_DIGEST_BYTES:
                whole = hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError:
        return None
    return hashlib.blake2b(sample, digest_size=12).hexdigest() + whole


def _real_folder_of(path: str) -> str:
    return os.path.dirname(os.path.realpath(path))
