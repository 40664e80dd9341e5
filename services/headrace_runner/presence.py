"""Lets a runner know for certain that an earlier one on this machine is gone, with all its tasks.

Each runner has a folder, and a lock on it that its fork servers and reapers inherit. The lock is
free only once all of them are dead. A reaper keeps a file there until its process tree has ended,
so a reaper that was killed leaves one behind. Wherever there is doubt, the lease decides instead.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from headrace_events.system import linux

_IDENTITY = "identity"
_DOUBTFUL_KEPT_SECONDS = 7 * 24 * 3600


@contextmanager
def present(folder: Path) -> Iterator[int]:
    """Makes a runner's folder, and gives the descriptor that holds its lock."""
    folder.mkdir(parents=True)
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (folder / _IDENTITY).write_text(_identity(descriptor) or "")
        yield descriptor


def tree_begins(folder: int) -> None:
    """For a reaper, before it has a child."""
    try:
        os.close(os.open(str(os.getpid()), os.O_CREAT | os.O_EXCL, dir_fd=folder))
    except OSError:  # a full disk, say. With no identity, the folder proves nothing
        with suppress(OSError):
            os.unlink(_IDENTITY, dir_fd=folder)


def tree_has_ended(folder: int) -> None:
    with suppress(OSError):
        os.unlink(str(os.getpid()), dir_fd=folder)


def is_gone(folder: Path) -> bool:
    with suppress(OSError), _opened(folder) as descriptor:
        if (folder / _IDENTITY).read_bytes().decode(errors="replace") == _identity(descriptor):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return os.listdir(descriptor) == [_IDENTITY]
    return False


def remove(folder: Path) -> None:
    """The identity goes first, or the loss of a reaper's file would look like a clean end."""
    with suppress(OSError):
        (folder / _IDENTITY).unlink(missing_ok=True)
        shutil.rmtree(folder)


def remove_if_abandoned(folder: Path) -> None:
    """Should its runner be alive somewhere, that only leaves it to its lease."""
    with suppress(OSError), _opened(folder) as descriptor:
        if time.time() - os.fstat(descriptor).st_mtime > _DOUBTFUL_KEPT_SECONDS:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            remove(folder)


def _identity(descriptor: int) -> str | None:
    """A lock says nothing on another machine, in another container, or in a copy of the folder."""
    system, folder = linux.identity("pid", "mnt"), os.fstat(descriptor)
    return system and f"{system} {folder.st_dev} {folder.st_ino}"


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
