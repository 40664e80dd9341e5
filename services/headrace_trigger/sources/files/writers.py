"""Whether some process on this machine still has a file open for writing."""

import fcntl
import os
import signal
import sys


def is_being_written(path: str) -> bool:
    """False where it cannot be known: off Linux, and for another user's file.

    Ask only about local disks. NFS and SMB refuse a lease for reasons of their own.
    """
    if sys.platform != "linux":
        return False
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            # A writer that arrives while we hold the lease signals us: let it be an ignored signal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a fork would keep it past close
        finally:
            os.close(file)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
