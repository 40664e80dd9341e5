"""Whether some process on this machine still has a file open for writing."""

import fcntl
import os
import signal
import sys


def is_being_written(path: str) -> bool:
    """False where it cannot be known: off Linux, on network mounts, for another user's file."""
    if sys.platform != "linux":
        return False
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # A writer that arrives while we hold the lease signals us: let it be one that is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(file)
    return False
