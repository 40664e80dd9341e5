"""Every call that only Linux has. Elsewhere each does nothing, and its callers do without."""

import ctypes
import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_THIS_THREAD = "/proc/thread-self"


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _LIBC.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def identity(*namespaces: str) -> str | None:
    """Names this boot of this machine, and the process's namespaces of these kinds."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        links = (Path("/proc/self/ns", kind) for kind in namespaces)  # old kernels lack some
        return " ".join([boot, *(os.readlink(each) for each in links if each.is_symlink())])
    except OSError:
        return None


def lists_children() -> bool:
    """Not every kernel does."""
    return os.path.exists(f"{_THIS_THREAD}/children")


def children_of_this_thread() -> list[int]:
    return _children_of_thread(_THIS_THREAD)


def children_of(process: int) -> set[int]:
    """Those of all its threads. A process or thread that has ended has none."""
    children: set[int] = set()
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):
            with suppress(OSError):
                children.update(_children_of_thread(f"/proc/{process}/task/{thread}"))
    return children


def _children_of_thread(folder: str) -> list[int]:
    try:
        with open(f"{folder}/children") as listing:
            return [int(word) for word in listing.read().split()]
    except FileNotFoundError:
        return []


def is_being_written(path: str) -> bool | None:
    """Whether some process on this machine still has the file open for writing.

    None where it cannot be known: off Linux, and for another user's file.
    Ask only about local disks. NFS and SMB refuse a lease for reasons of their own.
    """
    if sys.platform != "linux":
        return None
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            # A writer that arrives while we hold the lease signals us: let it be an ignored signal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a fork would keep it past close
        finally:
            os.close(file)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
